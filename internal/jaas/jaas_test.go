package jaas

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestALineIsReadHoweverItIsWritten(t *testing.T) {
	want := []Module{{"a.Plain", "required", map[string]string{"username": "ann", "password": "p@ss/1=="}}}
	for _, text := range []string{
		`a.Plain required username="ann" password="p@ss/1==";`,
		`a.Plain REQUIRED username='ann' password='p@ss/1==' ; `,
		`a.Plain required username=ann password=p@ss/1==;`,
		`a.Plain required username = "ann""password"= "p@ss/1==";`,
		"\ufeffa.Plain\u00a0required\r\n\tusername=\"ann\"\r\n\tpassword=\"p@ss/1==\";\r\n",
		"a.Plain required \\\r\n  username=\"ann\" \\\n  password=\"p@ss\\\n   /1==\";",
		`a.Plain required \ username="ann" \ password="p@ss/1==";`,
		"// Ours.\na.Plain /* the; \"flag\" */ required # password=\"old\"\nusername=\"ann\" password=\"p@ss/1==\"; // End.",
		`a.Plain required password="old" username="\141nn" password="p\@ss\/1==";`,
	} {
		got, err := Parse(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v %s", text, err, diff)
		}
	}
}

func TestQuotesKeepWhatIsBetweenThem(t *testing.T) {
	got, err := Parse(`M optional a="x; // y /* 'z' }" b='\'\"\\\t\n' c="" user_é@b.c=" \400"; N required;`)
	want := []Module{
		{"M", "optional", map[string]string{"a": "x; // y /* 'z' }", "b": "'\"\\\t\n", "c": "", "user_é@b.c": "  0"}},
		{"N", "required", map[string]string{}},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v %s", err, diff)
	}
}

func TestASlipIsExplainedAndNeverQuoted(t *testing.T) {
	for text, want := range map[string]string{
		``:                                        "expected the class",
		`'M required password="SECRET";'`:         "no quotes around the entry",
		`M password="SECRET";`:                    `expected "required"`,
		`M required password="SECRET"`:            "does not end in ;",
		`M required a="b"; password="SECRET";`:    "only the last option",
		`M required password=SE;CRET;`:            "only the last option",
		`M required a="b", password="SECRET";`:    `expected NAME="VALUE"`,
		`M required password="SE"CRET";`:          `expected NAME="VALUE"`,
		"M required\n password=\"SECRET;\nb=\"\"": "line 2, column 11: the quote is not closed",
		`M required password=“SECRET”;`:           "plain quotes",
		`M required password=\"SECRET\";`:         "plain quotes",
		`M required username= password="SECRET";`: "plain quotes",
		`M required /* password="SECRET";`:        "no closing */",
		`M required password="SECRET" }`:          "expected the class",
		`KafkaServer { M required a="SECRET"; };`: `expected "required"`,
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "CRET") {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
}

func TestAFileHasSections(t *testing.T) {
	got, err := ParseFile("/* Brokers. */\r\nKafkaServer{\r\n M required\r\n a=\"1\";\r\n N required b=2 }\r\nsasl_ssl.KafkaServer {};\r\n")
	want := map[string][]Module{
		"KafkaServer":          {{"M", "required", map[string]string{"a": "1"}}, {"N", "required", map[string]string{"b": "2"}}},
		"sasl_ssl.KafkaServer": nil,
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v %s", err, diff)
	}
	for text, want := range map[string]string{
		`M required a="1";`: "expected a section",
		`A { M required;`:   "no closing }",
		`A {}; A {};`:       "same name",
	} {
		if _, err := ParseFile(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
}

func TestAModulePrintsNoOption(t *testing.T) {
	modules, err := Parse(`M required password="SECRET";`)
	if text := fmt.Sprintf("%v %+[1]v %#[1]v", modules); err != nil || strings.Contains(text, "SECRET") {
		t.Errorf("got %s, %v", text, err)
	}
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`)

func FuzzParse(f *testing.F) {
	f.Add(`M required a="b\"\101" c='d' e=f; // g`)
	f.Add("A { M optional \\\r\n /* */ a=\"\\\n\" };")
	f.Add("\"\xff\\")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseFile(text)
		if modules, err := Parse(text); (err == nil) == (len(modules) == 0) {
			t.Fatalf("got %v, %v", modules, err)
		}
		modules, err := Parse(`M required password="` + escaper.Replace(text) + `";`)
		if err != nil || modules[0].Options["password"] != text {
			t.Fatalf("the password %q does not survive quoting: %v", text, err)
		}
	})
}
