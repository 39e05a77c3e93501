package testcluster

import (
	"encoding/binary"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// askedAs gives the request's name for a list in a response, where the two differ.
var askedAs = map[string]string{
	"Topics": "TopicNames", "Coordinators": "CoordinatorKeys", "Groups": "GroupIDs", "TransactionStates": "TransactionalIDs",
}

// subjects are the fields that say what a part of a response is about.
var subjects = []string{"Topic", "Partition", "Group", "GroupID", "TransactionalID", "Key"}

// failureOf returns a reply that gives an error code for all that a request names.
func failureOf(req kmsg.Request, actual []byte, code int16) kmsg.Response {
	resp := req.ResponseKind()
	if metadata, ok := resp.(*kmsg.MetadataResponse); ok { // It keeps its brokers, without which a client is lost.
		_ = metadata.ReadFrom(actual[len(replyHeader(0, resp)):])
		for i := range metadata.Topics {
			metadata.Topics[i].ErrorCode, metadata.Topics[i].Partitions = code, nil
		}
		return metadata
	}
	mirror(reflect.ValueOf(resp).Elem(), reflect.ValueOf(req).Elem(), code)
	if fetch, ok := resp.(*kmsg.FetchResponse); ok { // Its own code is only for errors of the session.
		fetch.ErrorCode, fetch.SessionID = 0, 0
	}
	return resp
}

// mirror fills in part of a response from the like part of the request, which is a struct or else a name or a number.
func mirror(answer, asked reflect.Value, code int16) {
	answer.Addr().Interface().(interface{ Default() }).Default()
	for field, to := range answer.Fields() {
		switch from := counterpart(asked, field.Name); {
		case field.Name == "ErrorCode":
			to.SetInt(int64(code))
		case field.Name == "BaseOffset", field.Name == "HighWatermark", field.Name == "Offset":
			to.SetInt(-1)
		case asked.Kind() != reflect.Struct:
			if slices.Contains(subjects, field.Name) {
				assign(to, asked)
			}
		case from.Kind() == reflect.Slice && to.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct:
			to.Set(reflect.MakeSlice(field.Type, from.Len(), from.Len()))
			for i := range from.Len() {
				mirror(to.Index(i), from.Index(i), code)
			}
		case from.IsValid() && field.Name != "UnknownTags":
			assign(to, from)
		}
	}
}

func counterpart(asked reflect.Value, name string) reflect.Value {
	if asked.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	if other := asked.FieldByName(askedAs[name]); other.IsValid() && other.Len() > 0 {
		return other
	}
	return asked.FieldByName(name)
}

// assign copies a value if it fits.
func assign(to, from reflect.Value) {
	switch to.Type() {
	case from.Type():
		to.Set(from)
	case reflect.PointerTo(from.Type()):
		to.Set(from.Addr())
	}
}

func encodeReply(correlationID int32, resp kmsg.Response) []byte {
	frame := resp.AppendTo(replyHeader(correlationID, resp))
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-lengthBytes))
	return frame
}

// replyHeader leaves room for the length.
func replyHeader(correlationID int32, resp kmsg.Response) []byte {
	header := binary.BigEndian.AppendUint32(make([]byte, lengthBytes), uint32(correlationID))
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		header = append(header, 0) // No tags.
	}
	return header
}
