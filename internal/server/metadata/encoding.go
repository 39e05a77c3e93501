package metadata

import (
	"errors"
	"fmt"
)

// Errors of [Decode] and [Restore].
var (
	ErrMalformed     = errors.New("malformed metadata record")
	ErrUnknownRecord = errors.New("unknown metadata record")
)

// Encode returns the stored form of records, one after another, each as
//
//	type uvarint | version uvarint | fields
//
// A record has no length, because a reader that does not know it must stop and not skip it.
// The Raft log supplies framing and checksums.
func Encode(records ...Record) []byte {
	var c codec
	for _, record := range records {
		k := record.kind()
		c.kind(&k)
		record.code(&c)
	}
	return c.buf
}

// Decode reads what [Encode] wrote. The records do not point into data.
func Decode(data []byte) ([]Record, error) {
	var records []Record
	for c := (codec{buf: data, reading: true}); len(c.buf) > 0; {
		var k kind
		if c.kind(&k); c.failed {
			return nil, fmt.Errorf("%w: no type and version at the start of record %d", ErrMalformed, len(records))
		}
		record := newRecord(k)
		if record == nil {
			return nil, fmt.Errorf("%w: type %d, version %d; a newer klamm wrote it, so run that release or a later one",
				ErrUnknownRecord, k.typ, k.version)
		}
		if record.code(&c); c.failed {
			return nil, fmt.Errorf("%w: bad fields in record %d, of type %d", ErrMalformed, len(records), k.typ)
		}
		records = append(records, record)
	}
	return records, nil
}

// Snapshot returns the encoded records that build im from nothing. Equal images give equal bytes.
func (im *Image) Snapshot() []byte {
	records := []Record{&ProducerIDsRecord{Next: im.NextProducerID}, &VersionRecord{Version: im.Version}}
	for member := range im.Members() {
		records = append(records, &MemberRecord{*member})
	}
	for broker := range im.Brokers() {
		records = append(records, &BrokerRecord{*broker})
	}
	for key, configs := range im.brokerConfigs.all {
		records = append(records, &BrokerConfigsRecord{BrokerID: brokerOf(key), Configs: configs})
	}
	for id, configs := range im.groupConfigs.all {
		records = append(records, &GroupConfigsRecord{GroupID: id, Configs: configs})
	}
	for name, level := range im.features.all {
		records = append(records, &FeatureRecord{Name: name, Level: level})
	}
	for acl := range im.ACLs().All() {
		records = append(records, &ACLRecord{ACL: acl})
	}
	for record := range im.Quotas().All() {
		records = append(records, record)
	}
	records = append(records, im.userRecords()...)
	for topic := range im.Topics() {
		records = append(records, &TopicRecord{*topic})
	}
	return Encode(records...)
}

// Restore returns the image of which a snapshot was taken at index.
func Restore(index uint64, snapshot []byte) (*Image, error) {
	im, _, err := Empty().ApplyEncoded(index, snapshot)
	return im, err
}

// ApplyEncoded is [Image.Apply] for records in their stored form.
func (im *Image) ApplyEncoded(index uint64, data []byte) (*Image, Delta, error) {
	records, err := Decode(data)
	if err != nil {
		return nil, Delta{}, err
	}
	return im.Apply(index, records...)
}
