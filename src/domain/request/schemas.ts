// One schema keyword that a backend does not support fails every turn. Claude Code validates tool input itself, so
// relaxing a schema is safe.

import { isDeepStrictEqual } from "node:util";
import { parseJson } from "../json/accessors.ts";
import type { JsonDocument, NodeIndex } from "../json/document.ts";
import { STEP_SIZE } from "../json/steps.ts";
import type { Draft, RequestRule } from "./draft.ts";
import { toMoonshotSchema } from "./moonshotSchema.ts";

// The values of these keywords map arbitrary names to schemas.
const SCHEMA_MAP_KEYWORDS = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];
const SCHEMA_LIST_KEYWORDS = ["items", "prefixItems", "anyOf", "oneOf", "allOf"];
const DATA_KEYWORDS = ["enum", "const", "default", "examples"];

const getSubschemas = (json: JsonDocument, key: NodeIndex): NodeIndex[] => {
  const value = json.getValueNode(key);
  if (json.isString(value)) return [];
  const keyword = json.getString(key) ?? "";
  if (DATA_KEYWORDS.includes(keyword)) return [];
  if (SCHEMA_MAP_KEYWORDS.includes(keyword)) return json.getKeys(value).map((name) => json.getValueNode(name));
  const values = json.isArray(value) ? json.getItems(value) : [value];
  // Under any other keyword a boolean is a flag, as in `additionalProperties`.
  return SCHEMA_LIST_KEYWORDS.includes(keyword) ? values : values.filter((node) => json.isObject(node));
};

const getToolSchemas = (draft: Draft): NodeIndex[] =>
  draft.json.getItems(draft.getRootField("tools")).flatMap((tool) => draft.json.get(tool, "input_schema") ?? []);

const createSchemaRule = (
  description: string,
  rationale: string,
  editSchema: (draft: Draft, schema: NodeIndex) => void,
): RequestRule => ({
  name: "tool schemas",
  description,
  rationale,
  *apply(draft) {
    const { json } = draft;
    const pending = getToolSchemas(draft);
    let schemaCount = 0;
    for (let schema = pending.pop(); schema !== undefined; schema = pending.pop()) {
      if (++schemaCount % STEP_SIZE === 0) yield;
      editSchema(draft, schema);
      for (const key of json.getKeys(schema)) for (const subschema of getSubschemas(json, key)) pending.push(subschema);
    }
  },
});

export const stripSchemaPatternsRule = createSchemaRule(
  "Removes the `pattern` keyword.",
  "These backends cannot compile some patterns, and reject the whole request.",
  (draft, schema) => {
    if (draft.json.isString(draft.json.get(schema, "pattern"))) draft.removeKey(schema, "pattern");
  },
);

export const replaceBooleanSchemasRule = createSchemaRule(
  "Replaces the boolean schemas `true` and `false` with `{}`.",
  "llama.cpp and Ollama reject boolean schemas.",
  (draft, schema) => {
    const { json } = draft;
    if (!json.isObject(schema) && ["true", "false"].includes(json.getSourceText(schema))) draft.replace(schema, {});
  },
);

export const simplifyMoonshotSchemasRule: RequestRule = {
  name: "tool schemas",
  description:
    "Converts a schema to Moonshot's dialect: infers a missing `type`, moves `type` into the branches of `anyOf` and referenced schemas into `$defs`, and relaxes what the dialect cannot express or what exceeds its size limits.",
  rationale: "Kimi rejects every request that contains one schema outside that dialect.",
  *apply(draft) {
    for (const node of getToolSchemas(draft)) {
      yield;
      const schema = parseJson(draft.json.getSourceText(node));
      if (schema === undefined) continue;
      const convertedSchema = toMoonshotSchema(schema);
      yield;
      if (!isDeepStrictEqual(convertedSchema, schema)) draft.replace(node, convertedSchema);
    }
  },
};

export const addArrayItemsRule = createSchemaRule(
  "Adds `items` to an array schema that has none.",
  "Gemini rejects an array schema without `items`.",
  (draft, schema) => {
    const { json } = draft;
    const type = json.get(schema, "type");
    const isArray = [type, ...json.getItems(type)].some((name) => json.equalsString(name, "array"));
    if (!isArray || json.get(schema, "items") !== undefined) return;
    // Copy only the type name: copying a nested tuple would double the schema's size at each level.
    const types = json.getItems(json.get(schema, "prefixItems")).map((item) => json.get(item, "type"));
    const commonType = ["number", "integer", "boolean", "object"].find(
      (name) => types.length > 0 && types.every((node) => json.equalsString(node, name)),
    );
    draft.addKey(schema, "items", JSON.stringify({ type: commonType ?? "string" }));
  },
);
