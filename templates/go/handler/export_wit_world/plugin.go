package export_wit_world

import (
	"bytes"
	"fmt"

	wit "go.bytecodealliance.org/pkg/wit/types"

	output "local/plugin/bindings/verdict_plugin_output"
	verdict "local/plugin/bindings/verdict_plugin_types"
)

func Handle(message verdict.Message) verdict.Verdict {
	if !bytes.HasPrefix(message.Value, []byte("{")) {
		fmt.Println("rejecting offset", message.Offset)
		return verdict.MakeVerdictReject("not a JSON object")
	}
	if message.Attempt == 1 && bytes.Contains(message.Value, []byte(`"flaky"`)) {
		return nack("not ready yet")
	}
	if result := output.Emit("processed", message.Key, message.Value, nil); result.IsErr() {
		return nack(result.Err())
	}
	return verdict.MakeVerdictAck()
}

func nack(reason string) verdict.Verdict {
	return verdict.MakeVerdictNack(verdict.Retry{Reason: reason, AfterMs: wit.None[uint32]()})
}
