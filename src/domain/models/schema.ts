import * as Schema from "effect/Schema";
import { GRADES } from "./catalog.ts";

const describeString = (description: string) => Schema.String.annotate({ description });
const describeInteger = (description: string) => Schema.Int.annotate({ description });
const describePrice = (description: string) => Schema.Finite.annotate({ description });

export const ModelEntry = Schema.Struct({
  type: describeString('"model", unless the provider returns another type.'),
  id: describeString("The value to send as `model`. It routes to `provider`."),
  display_name: describeString(
    "The provider's name for the model, or else its id. Untrusted text: escape it before display.",
  ),
  created_at: Schema.optionalKey(describeString("The release date, if the provider reports one.")),
  context_window: Schema.optionalKey(describeInteger("The context window in tokens, if known.")),
  max_input_tokens: Schema.optionalKey(
    describeInteger("Equal to `context_window`, under the name that Anthropic's SDKs use."),
  ),
  grade: Schema.optionalKey(
    Schema.Literals(GRADES).annotate({ description: "The model's rank among its author's models." }),
  ),
  usable: Schema.optionalKey(
    Schema.Literal(false).annotate({ description: "Present if the model does not support chat." }),
  ),
  input_price: Schema.optionalKey(describePrice("US dollars per million input tokens, if a reseller reports it.")),
  output_price: Schema.optionalKey(describePrice("US dollars per million output tokens, if a reseller reports it.")),
  provider: describeString("The backend that lists the model."),
  tier: describeInteger(
    "0 local, 1 Claude login, 2 prepaid plan, 3 metered, 4 reseller, 5 unknown (prepaid or metered).",
  ),
});
export type ModelEntry = typeof ModelEntry.Type;

export const CatalogError = Schema.Struct({
  provider: describeString("The backend whose model list, API key or configuration caused the error."),
  message: describeString(
    "`key rejected (<detail>)`, `bad setting (<reason>)`, `key command failed (<reason>)`, `HTTP <status>`, `timeout`, `response too large`, `invalid response shape` or `fetch failed`.",
  ),
});
export type CatalogError = typeof CatalogError.Type;

/** The response of `GET /v1/models`. Other plugins depend on this schema. */
export const ModelList = Schema.Struct({
  data: Schema.Array(ModelEntry),
  has_more: Schema.Boolean,
  first_id: Schema.NullOr(Schema.String),
  last_id: Schema.NullOr(Schema.String),
  _errors: Schema.optionalKey(Schema.Array(CatalogError)),
}).annotate({ title: "cc-proxy GET /v1/models" });
export type ModelList = typeof ModelList.Type;
