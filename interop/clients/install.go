package clients

import (
	"context"
	"embed"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"github.com/klamm-io/klamm/internal/rig"
)

//go:embed drivers/java/*.java drivers/node/*.js drivers/node/package*.json
//go:embed drivers/python/*.py drivers/python/requirements.txt
var drivers embed.FS

// installing keeps parallel tests from each installing the same client.
var installing sync.Mutex

// install copies a language's drivers to the cache and runs setup among them,
// unless that was done for the same files and toolchain. It returns the folder.
func install(ctx context.Context, language, toolchain string, setup program) (string, error) {
	installing.Lock()
	defer installing.Unlock()
	source, err := fs.Sub(drivers, path.Join("drivers", language))
	if err != nil {
		return "", err
	}
	names, err := fs.Glob(source, "*")
	if err != nil {
		return "", err
	}
	recipe := []string{toolchain}
	for _, name := range names {
		text, err := fs.ReadFile(source, name)
		if err != nil {
			return "", err
		}
		recipe = append(recipe, name, string(text))
	}
	return rig.Install("interop-"+language, strings.Join(recipe, "\x00"), func(dir string) error {
		if err := os.CopyFS(dir, source); err != nil {
			return err
		}
		cmd := setup.command(ctx, "", nil)
		cmd.Dir = dir
		_, err := rig.Output(cmd)
		return err
	})
}

// jvm returns the java command, ready for a class path, and Kafka's class path.
func jvm(ctx context.Context) (java program, classpath string, err error) {
	installing.Lock()
	defer installing.Unlock()
	command, err := rig.Java()
	if err != nil {
		return nil, "", err
	}
	classpath, err = rig.KafkaClasspath(ctx, "")
	java = append(program{command}, rig.LightJVM()...)
	return append(java, "-Dfile.encoding=UTF-8", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"), classpath, err
}

// javaProgram returns the command that runs one of the Java drivers.
func javaProgram(ctx context.Context, class string) (program, error) {
	java, classpath, err := jvm(ctx)
	if err != nil {
		return nil, err
	}
	javac := filepath.Join(filepath.Dir(java[0]), "javac")
	// The path warnings are about the manifests of Kafka's dependencies.
	compile := program{javac, "-Xlint:all,-path", "-Werror", "-cp", classpath,
		"Copier.java", "Driver.java", "Principals.java", "Shell.java", "Visitor.java", "Witness.java"}
	dir, err := install(ctx, "java", strings.Join(compile, " "), compile)
	return append(java, dir+string(filepath.ListSeparator)+classpath, class), err
}

func newJava(ctx context.Context, addr string) (Client, error) {
	java, err := javaProgram(ctx, "Driver")
	return versatileDriver{copyingDriver{driver{program: java, addr: addr}}}, err
}

// pythonProgram returns the command that runs one of the Python drivers. Their
// packages are installed beside them, where Python looks first.
func pythonProgram(ctx context.Context, script string) (program, error) {
	version, err := program{"python3"}.run(ctx, "", "--version")
	if err != nil {
		return nil, err
	}
	dir, err := install(ctx, "python", version,
		program{"python3", "-m", "pip", "install", "--target", ".", "--requirement", "requirements.txt"})
	return program{"python3", filepath.Join(dir, script)}, err
}

func newConfluent(ctx context.Context, addr string) (Client, error) {
	python, err := pythonProgram(ctx, "confluent_driver.py")
	return versatileDriver{copyingDriver{driver{program: python, addr: addr}}}, err
}

func newKafkaPython(ctx context.Context, addr string) (Client, error) {
	python, err := pythonProgram(ctx, "kafka_python_driver.py")
	return driver{program: python, addr: addr}, err
}

func newKafkaJS(ctx context.Context, addr string) (Client, error) {
	dir, err := install(ctx, "node", "", program{"npm", "ci", "--omit=dev", "--ignore-scripts", "--no-audit"})
	if err != nil {
		return nil, err
	}
	return copyingDriver{driver{program: program{"node", filepath.Join(dir, "driver.js")}, addr: addr}}, nil
}
