package export_wit_world

import (
	"bytes"
	"fmt"
	"net/http"
	"os"

	state "local/plugin/bindings/verdict_plugin_state"
	verdict "local/plugin/bindings/verdict_plugin_types"
)

var client = http.Client{Transport: Transport{}}

// Handle uses state, the environment and HTTP, or panics.
func Handle(message verdict.Message) verdict.Verdict {
	if string(message.Value) == "crash" {
		panic("on purpose")
	}
	tally := append(state.Get([]byte("tally")).SomeOr(nil), '|')
	state.Set([]byte("tally"), tally)
	url := os.Getenv("URL")
	fmt.Println(url, len(tally))

	response, err := client.Post(url, "text/plain", bytes.NewReader(message.Value))
	if err != nil {
		return verdict.MakeVerdictNack(verdict.Retry{Reason: "no answer: " + err.Error()})
	}
	defer response.Body.Close()
	fmt.Println("answer", response.StatusCode, response.ContentLength)
	return verdict.MakeVerdictAck()
}
