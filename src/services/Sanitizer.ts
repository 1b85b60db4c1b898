import * as Context from "effect/Context";
import type { Config } from "../domain/config.ts";
import type { JsonDocument } from "../domain/json/document.ts";
import type { Steps } from "../domain/json/steps.ts";
import type { EditedBody, RequestMetadata } from "../domain/request/edit.ts";
import type { ResponseEditor } from "../domain/response/editor.ts";
import type { ResponseContext } from "../domain/response/rule.ts";
import type { Route } from "../domain/routing/route.ts";

/** The request data that the response rules need. */
export interface ResponseEditorOptions {
  readonly id: string;
  readonly path: string;
  /** The model id as the client sent it. */
  readonly requestedModel: string | undefined;
  readonly requestMetadata: RequestMetadata | undefined;
  readonly isEdited?: boolean;
  readonly limits?: ResponseContext["limits"];
}

/**
 * Applies the request rules that a backend requires, and the response rules that redact and normalize its output. It
 * never fails.
 */
export class Sanitizer extends Context.Service<
  Sanitizer,
  {
    /** If `omitImages` is true, images are replaced even if the model is not known to be text-only. */
    readonly editRequest: (
      json: JsonDocument,
      route: Route,
      config: Pick<Config, "stripThinking">,
      omitImages?: boolean,
    ) => Steps<EditedBody>;
    readonly createResponseEditor: (route: Route, options: ResponseEditorOptions) => ResponseEditor | "untouched";
  }
>()("cc-proxy/Sanitizer") {}
