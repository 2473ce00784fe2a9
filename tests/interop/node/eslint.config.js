// Settings for the linter.
const { configs } = require("@eslint/js");

module.exports = [
  configs.recommended,
  { languageOptions: { sourceType: "commonjs", globals: { process: "readonly" } } },
];
