package coordinator

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/wire"
)

// warn logs what befell a client's group or transactional id, unless much has been logged lately.
func (r *runtime) warn(message, kind, id string, details ...any) {
	r.warnings.Do(func() {
		const maxLoggedBytes = 255
		r.logger.Warn(message, append([]any{kind, id[:min(len(id), maxLoggedBytes)]}, details...)...)
	})
}

// explain logs the cause and remedy of a refusal, for replies that carry only its code.
func (r *runtime) explain(api, kind, id string, err error) {
	if _, explained := errors.AsType[*wire.Error](err); explained && !errors.Is(err, kerr.GroupIDNotFound) {
		r.warn("refused a request", kind, id, "api", api, "error", err)
	}
}
