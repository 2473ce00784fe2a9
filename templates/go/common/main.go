// The plugin's code is in export_wit_world. `verdict plugin build` writes the bindings that call it.
package main

import _ "local/plugin/bindings/wit_exports"

func main() {}
