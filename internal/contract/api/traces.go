package api

import "time"

// SpansDropped is the finding for spans that were lost.
const SpansDropped Code = "spans-dropped"

// Traces is the state of the export of spans. Its counts are of spans, since the sidecar started.
type Traces struct {
	// Endpoint is the URL to which spans are posted. It is empty if trace-endpoint has been removed.
	Endpoint string       `json:"endpoint"`
	Exported uint64       `json:"exported"`
	Dropped  DroppedSpans `json:"dropped"`
	LastDrop time.Time    `json:"lastDrop,omitzero"`
	// LastError is why the latest export failed, if it did.
	LastError string `json:"lastError,omitempty"`
}

// DroppedSpans counts the spans that were lost, by cause.
type DroppedSpans struct {
	QueueFull    uint64 `json:"queueFull"`
	ExportFailed uint64 `json:"exportFailed"`
	// Rejected counts those that the receiver refused in a batch that it otherwise took.
	Rejected uint64 `json:"rejected"`
}

// Sum returns the number of all of them.
func (d DroppedSpans) Sum() uint64 { return d.QueueFull + d.ExportFailed + d.Rejected }
