package clients

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klamm-io/klamm/internal/rig"
)

// Classes that a [Shell] can run.
const (
	Keytool      = "sun.security.tools.keytool.Main"
	KafkaACLs    = "org.apache.kafka.tools.AclCommand"
	KafkaConfigs = "org.apache.kafka.tools.ConfigCommand"
	// Principals takes pairs of a subject and mapping rules, and prints Kafka's principal for each. All is in hex.
	Principals = "Principals"
)

// Shell runs Java's and Kafka's commands one after another in one JVM, which saves a second or two on each.
type Shell struct {
	process  *rig.Process
	commands *json.Encoder
	results  *json.Decoder
	stderr   bytes.Buffer
}

// StartShell starts a shell in a folder. The caller must close it.
func StartShell(ctx context.Context, dir string) (*Shell, error) {
	java, err := javaProgram(ctx, "Shell")
	if err != nil {
		return nil, err
	}
	s := new(Shell)
	cmd := slices.Insert(java, 1, "--add-exports=java.base/sun.security.tools.keytool=ALL-UNNAMED").command(ctx, "", nil)
	output, stdout := io.Pipe()
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, nil, stdout, &s.stderr
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if s.process, err = rig.StartProcess(cmd); err != nil {
		return nil, err
	}
	go func() {
		<-s.process.Done()
		_ = stdout.Close()
	}()
	s.commands, s.results = json.NewEncoder(input), json.NewDecoder(output)
	return s, nil
}

// Run runs the main method of a class, and returns its standard output.
// An argument of the form -J-DNAME=VALUE sets a system property meanwhile. A failure closes the shell.
func (s *Shell) Run(class string, args ...string) (string, error) {
	var result struct {
		Status int
		Output string
	}
	if err := errors.Join(s.commands.Encode(append([]string{class}, args...)), s.results.Decode(&result)); err != nil {
		s.Close()
		return "", fmt.Errorf("%s %q ended the JVM: %w\n%s", class, args, err, &s.stderr)
	}
	if result.Status != 0 {
		s.Close()
		return "", fmt.Errorf("%s %q: status %d\n%s%s", class, args, result.Status, result.Output, &s.stderr)
	}
	return result.Output, nil
}

// Close ends the JVM.
func (s *Shell) Close() { s.process.Kill() }
