package export_wit_world

import verdict "local/plugin/bindings/verdict_plugin_types"

func Handle(verdict.Message) verdict.Verdict {
	return verdict.MakeVerdictAck()
}
