package certs

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"strings"
	"testing"
)

func TestSubjectIsNamedAsInJava(t *testing.T) {
	pair := func(value any, oid ...int) pkix.AttributeTypeAndValue {
		return pkix.AttributeTypeAndValue{Type: oid, Value: value}
	}
	cn := func(value any) pkix.AttributeTypeAndValue { return pair(value, 2, 5, 4, 3) }
	raw := func(tag int, text string) any { return asn1.RawValue{Tag: tag, Bytes: []byte(text)} }
	for want, subject := range map[string]pkix.RDNSequence{
		"":                                       {},
		"C=US,O=Org,CN=app":                      {{cn("app")}, {pair("Org", 2, 5, 4, 10)}, {pair("US", 2, 5, 4, 6)}},
		"CN=a+UID=u,DC=org":                      {{pair("org", 0, 9, 2342, 19200300, 100, 1, 25)}, {cn("a"), pair("u", 0, 9, 2342, 19200300, 100, 1, 1)}},
		"1.2.840.113549.1.9.1=#1603614062,CN=a":  {{cn("a")}, {pair(raw(asn1.TagIA5String, "a@b"), 1, 2, 840, 113549, 1, 9, 1)}},
		`CN=\ \ a b\,\=\+\<\>\#\;\"\\\00\ ,CN=b`: {{cn("b")}, {cn("  a b,=+<>#;\"\\\x00 ")}},
		"CN=Straße":                              {{cn("Straße")}},
		"CN=é":                                   {{cn(raw(asn1.TagBMPString, "\x00\xe9"))}},
		"CN=#12023132":                           {{cn(raw(asn1.TagNumericString, "12"))}},
	} {
		der, err := asn1.Marshal(subject)
		must(t, err)
		if got, err := distinguishedName(der); err != nil || got != want {
			t.Errorf("got %q and error %v, want %q", got, err, want)
		}
	}
}

const sampleName = "CN=Straße/1,OU=Services,O=Org"

// mappings says what rules make of sampleName.
var mappings = map[string]string{
	``:                                       sampleName,
	` DEFAULT , `:                            sampleName,
	`RULE:^CN=(.*?),OU=Services.*$/$1/`:      "Straße/1",
	`RULE:CN=(.*?),OU=(.{1,9}),.*/$1,$2/L`:   "straße/1,services",
	`RULE:CN=(.*)\/(\d).*/$2\/$1/U`:          "1/STRASSE",
	"RULE:OU=.*/a/,\n RULE:^CN.*/b/,DEFAULT": "b",
	`RULE:CN=S/part/`:                        "refused",
	`RULE:.*,O=(?<o>.*)/${o}_$1x$10$2\$/`:    "Org_OrgxOrg0$2$",
	`RULE:(x)?.*=(.*)/$1$2/`:                 "Org",
	`RULE:.*/x/`:                             "xx",
	`RULE:^[^]+?]*\Q[(?=\E|^.*/x/`:           "x",
}

func TestFirstRuleThatMatchesTheWholeNameMapsIt(t *testing.T) {
	for text, want := range mappings {
		rules, err := parseRules(text)
		must(t, err)
		got, ok := rules.apply(sampleName)
		if !ok {
			got = "refused"
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

var badRules = map[string]string{
	`default`:              "neither DEFAULT nor",
	`DEFAULT,RULE:a/b`:     "rule 2",
	`RULE:a/b/LU`:          "where a comma should",
	`RULE:a/b/c/`:          `written \/`,
	`RULE:a)(b/c/`:         "unexpected )",
	`RULE:a/$/`:            `written \$`,
	`RULE:a/${b}/`:         `no group named "b"`,
	`RULE:(?!a).*/b/`:      "lookahead",
	`RULE:.*(?<=a)/b/`:     "lookbehind",
	`RULE:[a]*+/b/`:        "possessive",
	`RULE:(a)\1/b/`:        "back reference",
	`RULE:[a-z&&[^b]]/b/`:  "intersection",
	`RULE:[[:alpha:]]+/b/`: "class within",
	`RULE:\p{Punct}/b/`:    `\p{Punct}`,
	`RULE:\p{Alpha}/b/`:    `\p{Alpha}`,
}

func TestBadRulesAreRefusedByName(t *testing.T) {
	for text, want := range badRules {
		_, err := parseRules(text)
		mustMention(t, err, want)
	}
	_, err := parseRules(strings.Repeat("DEFAULT,", maxRulesBytes))
	mustMention(t, err, "limit")
}

func FuzzRules(f *testing.F) {
	for _, texts := range []map[string]string{mappings, badRules} {
		for text := range texts {
			f.Add(text, sampleName)
		}
	}
	f.Fuzz(func(t *testing.T, text, name string) {
		rules, err := parseRules(text)
		if err != nil || strings.TrimSpace(text) == "" || len(text) > maxRulesBytes/2 {
			return
		}
		want, ok := rules.apply(name)
		if !ok {
			want = name
		}
		rules, err = parseRules(text + ",DEFAULT")
		must(t, err)
		if got, ok := rules.apply(name); !ok || got != want {
			t.Fatalf("with DEFAULT at the end: got %q, %v; want %q", got, ok, want)
		}
	})
}

func FuzzDistinguishedName(f *testing.F) {
	der, _ := asn1.Marshal(pkix.Name{CommonName: " a,b\x00", SerialNumber: "1"}.ToRDNSequence())
	f.Add(der)
	f.Fuzz(func(t *testing.T, der []byte) {
		if name, _ := distinguishedName(der); strings.Contains(name, "\x00") {
			t.Fatalf("%q has a bare NUL", name)
		}
	})
}
