import js from "@eslint/js";

export default [js.configs.recommended, { rules: { curly: "error", eqeqeq: "error", "prefer-const": "error" } }];
