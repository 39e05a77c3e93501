package cli_test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
)

// answer types a line once the screen shows a prompt, and returns what the screen showed until then.
func (t terminal) answer(prompt, line string) (seen string) {
	t.Helper()
	for !strings.HasSuffix(seen, prompt) {
		text, err := t.screen.ReadString(' ')
		if seen += text; err != nil {
			t.Fatalf("the screen has %q, but not %q", seen, prompt)
		}
	}
	fmt.Fprint(t.keyboard, line)
	return seen
}

// end returns the rest of the screen, and how the command ended.
func (t terminal) end() (string, error) {
	rest, _ := io.ReadAll(t.screen) // A terminal that is closed gives an error.
	return string(rest), t.Wait()
}

func TestATypedPasswordIsNotShown(t *testing.T) {
	s := newShell(t)
	for again, want := range map[string]string{"hunter2\r": `user "alice"`, "hunter3\r": "the passwords differ", "\x03": "no password was typed"} {
		set := s.inTerminal("user set alice")
		seen := set.answer(`New password for "alice": `, "hunter2\r") + set.answer("again: ", again)
		rest, err := set.end()
		if seen += rest; strings.Contains(seen, "hunter") || !strings.Contains(seen, want) || (err == nil) != (again == "hunter2\r") {
			t.Errorf("after %q the screen has %q, and the command ended with %v", again, seen, err)
		}
	}

	login := s.inTerminal("topic list --sasl-user alice")
	login.answer(`Password for "alice": `, "")
	s.check(login.Process.Signal(os.Interrupt))
	if rest, err := login.end(); err == nil || !strings.Contains(rest, "interrupt") {
		t.Errorf("an interrupted prompt shows %q, and ends with %v", rest, err)
	}
}

func TestNamesInTablesAreShownAsText(t *testing.T) {
	s := newShell(t)
	s.run("quota set --client-id \x1b[2Jé\u202e\xff --produce 1MB", "")
	if got := s.run("quota list", ""); !strings.Contains(got, ` \x1b[2Jé\u202e\xff `) {
		t.Errorf("the list is %q", got)
	}
}
