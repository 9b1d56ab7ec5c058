package message_test

import (
	"net/http"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

func TestEveryRefusalHasItsStatusesStandardPhrase(t *testing.T) {
	for _, reason := range failure.Reasons() {
		reply, _ := message.Refusal(&message.Head{Version: message.HTTP11}, failure.Failure{Reason: reason})
		if want := http.StatusText(reply.Status); reply.Phrase != want {
			t.Errorf("%s: status %d has the phrase %q, want %q", reason, reply.Status, reply.Phrase, want)
		}
	}
}
