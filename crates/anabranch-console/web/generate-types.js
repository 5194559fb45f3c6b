// Reads the server's OpenAPI document from standard input, and prints `src/api-types.ts`.

import { json } from "node:stream/consumers";
import openapiTS, { astToString } from "openapi-typescript";
import { format, resolveConfig } from "prettier";
import ts from "typescript";

const HEADER = `// Generated from the server's OpenAPI document. Do not edit it, but run:
// ANABRANCH_UPDATE=1 .venv/bin/pytest tests/server/test_console_types.py

import type { Json, JsonObject } from "./json";

`;

/** Free-form values get the console's own types, in which numbers are exact. */
function transform(schema) {
  const says = (...keywords) => keywords.some((keyword) => keyword in schema);
  if (says("$ref", "properties", "allOf", "oneOf", "anyOf")) return undefined;
  const types = [schema.type].flat();
  const name = !says("type") ? "Json" : types.includes("object") ? "JsonObject" : undefined;
  if (name === undefined) return undefined;
  const type = ts.factory.createTypeReferenceNode(name);
  const nothing = ts.factory.createLiteralTypeNode(ts.factory.createNull());
  return types.includes("null") ? ts.factory.createUnionTypeNode([type, nothing]) : type;
}

const types = await openapiTS(await json(process.stdin), {
  transform,
  defaultNonNullable: false,
  rootTypes: true,
  rootTypesNoSchemaPrefix: true,
});
const style = await resolveConfig(import.meta.filename);
process.stdout.write(await format(HEADER + astToString(types), { ...style, parser: "typescript" }));
