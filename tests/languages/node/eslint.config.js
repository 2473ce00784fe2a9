// Settings for the linter. The type checker knows the engine's globals, so it finds undefined names.
const { configs } = require("@eslint/js");

module.exports = [configs.recommended, { rules: { "no-undef": "off" } }];
