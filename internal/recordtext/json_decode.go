package recordtext

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/klamm-io/klamm/client"
)

// A Decoder reads what [AppendJSON] writes. It stands on jsontext because encoding/json replaces invalid
// UTF-8 and takes the last of two equal names, both in silence. The zero value is ready to use.
type Decoder struct {
	input   bytes.Buffer
	tokens  jsontext.Decoder
	data    []byte // Holds the keys and values of the last record.
	headers []client.Header
}

// Decode reads one line. Only "value" is required; "topic" and "offset" are passed over.
// The record's slices are good until the next call.
func (d *Decoder) Decode(line []byte) (r client.Record, _ error) {
	if d.data == nil {
		d.data = []byte{} // So that an empty string is not null.
	}
	c := compactLine{rest: line, data: d.data[:0], headers: d.headers[:0]}
	if !c.record(&r) {
		return d.decodeAny(line)
	}
	d.data, d.headers = c.data, c.headers
	return r, nil
}

func (d *Decoder) decodeAny(line []byte) (client.Record, error) {
	d.input = *bytes.NewBuffer(line) // The one kind of reader that jsontext parses in place.
	d.tokens.Reset(&d.input)
	d.data, d.headers = d.data[:0], d.headers[:0]
	r, err := d.record()
	if err == nil && len(bytes.Trim(line[d.tokens.InputOffset():], " \t\r\n")) > 0 {
		err = errors.New("there is more after the record; put each on a line of its own")
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		err = errors.New("the JSON is cut short; put each record on one line, as jq -c does")
	} else if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		err = fmt.Errorf("invalid JSON at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
	}
	return r, err
}

func (d *Decoder) record() (r client.Record, err error) {
	hasValue := false
	err = d.object(`a record is a JSON object, such as {"key":"k","value":"v"}`, func(name []byte) (err error) {
		switch string(name) {
		case "key":
			r.Key, err = d.bytes(`"key"`)
		case "value":
			r.Value, err = d.bytes(`"value"`)
			hasValue = true
		case "headers":
			r.Headers, err = d.headerList()
		case "timestamp":
			r.Timestamp, err = d.timestamp()
		case "partition":
			r.Partition, err = d.partition()
		case "topic", "offset":
			err = d.tokens.SkipValue()
		default:
			err = fmt.Errorf("unknown field %.80q; a record has key, value, headers, timestamp and partition", name)
		}
		return err
	})
	if err == nil && !hasValue {
		err = errors.New(`the record has no "value"; write "value":null for a tombstone`)
	}
	return r, err
}

// object calls member for each name, which must read the value that follows.
func (d *Decoder) object(otherwise string, member func(name []byte) error) error {
	if open, err := d.tokens.ReadToken(); err != nil {
		return err
	} else if open.Kind() != '{' {
		return errors.New(otherwise)
	}
	for d.tokens.PeekKind() != '}' {
		name, err := d.text()
		if err == nil {
			err = member(name)
		}
		if err != nil {
			return err
		}
	}
	_, err := d.tokens.ReadToken()
	return err
}

// text reads a string.
func (d *Decoder) text() ([]byte, error) {
	quoted, err := d.tokens.ReadValue()
	if err != nil {
		return nil, err
	}
	start := len(d.data)
	if bytes.IndexByte(quoted, '\\') < 0 && quoted[0] == '"' {
		d.data = append(d.data, quoted[1:len(quoted)-1]...)
	} else {
		d.data, err = jsontext.AppendUnquote(d.data, quoted)
	}
	return d.data[start:], err
}

func (d *Decoder) bytes(what string) (data []byte, err error) {
	misshapen := func() error {
		return fmt.Errorf(`%s must be a string, null or {"base64":"..."}; to store JSON, put it in a string, as jq's tojson does`, what)
	}
	switch d.tokens.PeekKind() {
	case '"':
		return d.text()
	case 'n', 0: // Null, or an error that reading will tell.
		return nil, d.tokens.SkipValue()
	case '{':
		err = d.object("", func(name []byte) (err error) {
			if string(name) != "base64" || d.tokens.PeekKind() != '"' {
				return misshapen()
			}
			data, err = d.base64(what)
			return err
		})
	}
	if err == nil && data == nil {
		err = misshapen()
	}
	return data, err
}

func (d *Decoder) base64(what string) ([]byte, error) {
	encoded, err := d.text()
	if err != nil {
		return nil, err
	}
	start := len(d.data)
	if d.data, err = base64.StdEncoding.AppendDecode(d.data, encoded); err != nil {
		return nil, fmt.Errorf("%s: %w; use the standard alphabet, with padding", what, err)
	}
	return d.data[start:], nil
}

const headersShape = `"headers" must be a list such as [{"key":"name","value":"text"}]`

func (d *Decoder) headerList() ([]client.Header, error) {
	if open, err := d.tokens.ReadToken(); err != nil || open.Kind() == 'n' {
		return nil, err
	} else if open.Kind() != '[' {
		return nil, errors.New(headersShape)
	}
	for d.tokens.PeekKind() != ']' {
		var key, value []byte
		hasValue := false
		err := d.object(headersShape, func(name []byte) (err error) {
			switch string(name) {
			case "key":
				key, err = d.bytes(`a header's "key"`)
			case "value":
				value, err = d.bytes(`a header's "value"`)
				hasValue = true
			default:
				err = errors.New(headersShape)
			}
			return err
		})
		if err != nil {
			return nil, err
		} else if key == nil || !hasValue {
			return nil, errors.New(headersShape)
		}
		d.headers = append(d.headers, client.Header{Key: string(key), Value: value})
	}
	_, err := d.tokens.ReadToken()
	return d.headers, err
}

func (d *Decoder) timestamp() (time.Time, error) {
	raw, err := d.tokens.ReadValue()
	if err != nil || raw.Kind() == 'n' {
		return time.Time{}, err
	}
	var t time.Time
	if raw.Kind() == '"' {
		t, err = parseZoned(string(raw[1 : len(raw)-1]))
	} else {
		var ms int64
		ms, err = strconv.ParseInt(string(raw), 10, 64)
		t = time.UnixMilli(ms)
	}
	if err != nil || t.UnixMilli() < 0 {
		return time.Time{}, fmt.Errorf(`"timestamp" is %.80s; give Unix milliseconds, or a time from 1970 on with its zone, such as "2006-01-02T15:04:05Z"`, Visible(string(raw)))
	}
	return t, nil
}

func (d *Decoder) partition() (client.Partition, error) {
	raw, err := d.tokens.ReadValue()
	if err != nil || raw.Kind() == 'n' {
		return client.Partition{}, err
	}
	n, err := strconv.ParseInt(string(raw), 10, 32)
	if err != nil || n < 0 {
		return client.Partition{}, fmt.Errorf(`"partition" is %.80s; give a whole number from 0 to %d`, Visible(string(raw)), math.MaxInt32)
	}
	return client.InPartition(int32(n)), nil
}
