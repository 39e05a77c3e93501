package wire

// AcksRestore, as the acks of a Produce, asks klamm to keep the offsets that the batches have, and to wait as for
// acks=all. A partition may then have any number of batches. Kafka answers INVALID_REQUIRED_ACKS.
const AcksRestore int16 = -1000
