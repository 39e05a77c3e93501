package cli

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// hint tells a person what is going on. A script's standard error gets only warnings and errors.
func hint(cmd *cobra.Command, format string, args ...any) {
	if isTerminal(cmd.ErrOrStderr()) {
		cmd.PrintErrln(fmt.Sprintf(format, args...))
	}
}

// appendVisible appends data as text on one line. Whatever a terminal might obey, or could not
// show, is written as Go would escape it. Tabs and backslashes stay, so that JSON reads as it is.
func appendVisible(dst, data []byte) []byte {
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		switch {
		case r == utf8.RuneError && size == 1:
			dst = fmt.Appendf(dst, `\x%02x`, data[0])
		case r == '\t' || unicode.IsGraphic(r) || unicode.Is(unicode.Join_Control, r): // Emoji and Persian need joiners.
			dst = append(dst, data[:size]...)
		default:
			quoted := strconv.QuoteRune(r)
			dst = append(dst, quoted[1:len(quoted)-1]...)
		}
		data = data[size:]
	}
	return dst
}

func visible(text string) string { return string(appendVisible(nil, []byte(text))) }

// cell is [visible] for a table, where a tab would start another column.
func cell(text string) string { return strings.ReplaceAll(visible(text), "\t", `\t`) }

func warn(cmd *cobra.Command, warning string) { cmd.PrintErrln("klamm: warning:", visible(warning)) }

// plural returns a count with its noun, such as "1 record".
func plural[N int | int64](count N, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprint(count, " ", noun)
}

// needTopics is a command's check that its arguments name a topic or more, or just one.
func needTopics(several bool) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return fmt.Errorf("name a topic, as in: %s orders", cmd.CommandPath())
		case len(args) > 1 && !several:
			return fmt.Errorf("%s takes one topic, but got %q; see %s --help", cmd.Name(), args, cmd.CommandPath())
		}
		return nil
	}
}
