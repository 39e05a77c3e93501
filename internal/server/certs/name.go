package certs

import (
	"encoding/asn1"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// keywords are the only attributes that Java names in RFC 2253. It writes the others, an e-mail address among them,
// as an OID with a value in hex.
var keywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
}

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// attributeSET is a relative distinguished name. The suffix is what makes encoding/asn1 expect a set.
type attributeSET []attribute

// distinguishedName returns a certificate's subject as Java's X500Principal.getName does, so that ACLs and rules
// that were written for Kafka match. pkix.Name reorders the attributes, and differs in keywords and escapes.
func distinguishedName(rawSubject []byte) (string, error) {
	var sets []attributeSET
	if _, err := asn1.Unmarshal(rawSubject, &sets); err != nil {
		return "", fmt.Errorf("read the certificate's subject: %w", err)
	}
	var names []string
	for _, set := range slices.Backward(sets) {
		var parts []string
		for _, a := range set {
			parts = append(parts, a.String())
		}
		names = append(names, strings.Join(parts, "+"))
	}
	return strings.Join(names, ","), nil
}

func (a attribute) String() string {
	keyword, known := keywords[a.Type.String()]
	if !known {
		return a.Type.String() + "=#" + hex.EncodeToString(a.Value.FullBytes)
	}
	switch a.Value.Tag {
	case asn1.TagUTF8String, asn1.TagPrintableString, asn1.TagIA5String, asn1.TagT61String, asn1.TagBMPString:
		var text string
		if _, err := asn1.Unmarshal(a.Value.FullBytes, &text); err == nil {
			return keyword + "=" + escape(text)
		}
	}
	return keyword + "=#" + hex.EncodeToString(a.Value.FullBytes)
}

func escape(value string) string {
	const blanks = " \r"
	start, end := len(value)-len(strings.TrimLeft(value, blanks)), len(strings.TrimRight(value, blanks))
	var escaped strings.Builder
	for i, r := range value {
		switch {
		case r == 0:
			escaped.WriteString(`\00`)
			continue
		case i < start || i >= end || strings.ContainsRune(`,=+<>#;"\`, r):
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(r)
	}
	return escaped.String()
}
