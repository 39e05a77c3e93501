package rig

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
)

// LightJVM returns the JVM flags for a short life: a quick start and little
// memory, at the price of peak speed.
func LightJVM() []string {
	return []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx768m"}
}

// Java returns the java command of the newest JDK installed. The JDK's other
// commands are in the same folder.
func Java() (string, error) {
	homes := []string{os.Getenv("JAVA_HOME")}
	for _, pattern := range []string{"/usr/lib/jvm/*", "/Library/Java/JavaVirtualMachines/*/Contents/Home"} {
		found, _ := filepath.Glob(pattern) // It fails only for a malformed pattern.
		homes = append(homes, found...)
	}
	if javac, err := exec.LookPath("javac"); err == nil {
		if javac, err = filepath.EvalSymlinks(javac); err == nil {
			homes = append(homes, filepath.Dir(filepath.Dir(javac)))
		}
	}
	home := newestJDK(homes)
	if home == "" {
		return "", errors.New("no JDK found; install version 17 or later, or set JAVA_HOME")
	}
	return filepath.Join(home, "bin", "java"), nil
}

// newestJDK returns the home with the highest version among those that have a
// compiler, or "" if none has.
func newestJDK(homes []string) (newest string) {
	versionLine := regexp.MustCompile(`(?m)^JAVA_VERSION="(\d+)`)
	highest := 0
	for _, home := range homes {
		release, err := os.ReadFile(filepath.Join(home, "release"))
		match := versionLine.FindSubmatch(release)
		if home == "" || err != nil || match == nil {
			continue
		}
		if _, err := exec.LookPath(filepath.Join(home, "bin", "javac")); err != nil {
			continue
		}
		if version, _ := strconv.Atoi(string(match[1])); version > highest {
			newest, highest = home, version
		}
	}
	return newest
}
