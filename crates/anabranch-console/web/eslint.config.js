import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

const AS_TEXT = "Stored text is shown as text.";

export default defineConfig({
  files: ["src/**/*.{ts,tsx}"],
  extends: [js.configs.recommended, typescript.configs.recommendedTypeChecked],
  languageOptions: { parserOptions: { projectService: true } },
  rules: {
    "no-restricted-syntax": [
      "error",
      { selector: "JSXAttribute[name.name=/innerHTML/i]", message: AS_TEXT },
      { selector: "MemberExpression[property.name=/HTML$/]", message: AS_TEXT },
    ],
  },
});
