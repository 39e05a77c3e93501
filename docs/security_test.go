//go:build unix

package docs_test

import (
	"os/exec"
	"strings"
	"testing"
)

func TestTheSecuredClusterWorksAsPrinted(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("openssl"); err != nil {
		t.Skip("the page makes its certificates with openssl:", err)
	}
	var script strings.Builder
	for _, block := range shellBlock.FindAllStringSubmatch(page(t, "security.md"), -1) {
		script.WriteString(block[1])
	}
	free := freeAddresses{}
	out := runShell(t, t.TempDir(), shortSleep+free.replace(t, script.String()), free.replace(t, "localhost:9092"))
	if !strings.HasSuffix(out, "\nrefused\ntea\n") {
		t.Errorf("the session prints this, which does not end with a refusal and then the record:\n%s", out)
	}
}
