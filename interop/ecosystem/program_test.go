package ecosystem

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

const logTailBytes = 16 << 10

//go:embed apps
var apps embed.FS

// install fetches the dependencies of a folder of apps, compiles its sources, and returns the class path.
func install(t *testing.T, app string) string {
	t.Helper()
	folder, err := fs.Sub(apps, path.Join("apps", app))
	must(t, err)
	sources, err := fs.Glob(folder, "*.java")
	must(t, err)
	var recipe []byte
	for _, name := range append(sources, "pom.xml") {
		text, err := fs.ReadFile(folder, name)
		must(t, err)
		recipe = append(recipe, text...)
	}
	steps := [][]string{{"mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars"}}
	if len(sources) > 0 {
		// The path and classfile warnings are about the dependencies.
		steps = append(steps, append([]string{jdkCommand(t, "javac"), "--release", "17", "-Xlint:all,-path,-classfile", "-Werror", "-cp", "jars/*"}, sources...))
	}
	dir, err := rig.Install("ecosystem-"+app, string(recipe), func(dir string) error {
		err := os.CopyFS(dir, folder)
		for _, step := range steps {
			if err == nil {
				cmd := exec.CommandContext(t.Context(), step[0], step[1:]...)
				cmd.Dir = dir
				_, err = rig.Output(cmd)
			}
		}
		return err
	})
	must(t, err)
	return dir + string(filepath.ListSeparator) + filepath.Join(dir, "jars", "*")
}

func jdkCommand(t *testing.T, name string) string {
	t.Helper()
	java, err := rig.Java()
	must(t, err)
	return filepath.Join(filepath.Dir(java), name)
}

// java returns the command line of a JVM, whose temporary files go when the test ends.
func java(t *testing.T, classpath string, args ...string) []string {
	t.Helper()
	return slices.Concat([]string{jdkCommand(t, "java")}, rig.LightJVM(), []string{
		"-Xshare:auto", "-Djava.io.tmpdir=" + t.TempDir(), "-cp", classpath,
		"-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
	}, args)
}

// writeConfig writes a file, and returns its path.
func writeConfig(t *testing.T, name, format string, args ...any) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(file, fmt.Appendf(nil, format, args...), 0o600))
	return file
}

func freeAddr(t *testing.T) string {
	t.Helper()
	addr, err := rig.FreeAddr()
	must(t, err)
	return addr
}

// program is a process that fails the test if it ends before it is told to.
type program struct {
	cmd     *exec.Cmd
	logPath string
	ending  atomic.Bool
	done    chan struct{}
}

func startProgram(t *testing.T, name string, argv ...string) *program {
	t.Helper()
	log, err := os.CreateTemp(t.ArtifactDir(), name+"-*.log")
	must(t, err)
	defer log.Close()
	p := &program{cmd: exec.CommandContext(context.Background(), argv[0], argv[1:]...), logPath: log.Name(), done: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = os.TempDir(), log, log
	process, err := rig.StartProcess(p.cmd)
	must(t, err)
	go func() {
		defer close(p.done)
		if err := process.Wait(); !p.ending.Load() {
			t.Errorf("%s has ended by itself: %v", name, err)
		}
	}()
	t.Cleanup(func() {
		if t.Failed() && !p.ending.Load() {
			text := p.log()
			t.Logf("The log of %s ends:\n%s", name, text[max(0, len(text)-logTailBytes):])
		}
		p.kill()
	})
	return p
}

func (p *program) kill() { p.end(os.Kill) }

// end sends a signal, and waits for the process to end.
func (p *program) end(signal os.Signal) {
	p.ending.Store(true)
	_ = p.cmd.Process.Signal(signal) // It fails only if the process has ended.
	<-p.done
}

func (p *program) log() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// call sends a request to a REST API, and decodes the reply.
func call[Reply any](ctx context.Context, method, url, body string) (reply Reply, err error) {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return reply, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return reply, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return reply, err
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		return reply, fmt.Errorf("%s %s: %s: %s", method, url, resp.Status, bytes.TrimSpace(text))
	}
	return reply, json.Unmarshal(text, &reply)
}
