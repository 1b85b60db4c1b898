import type { JsonDocument, NodeIndex } from "../json/document.ts";
import { forEachInSteps, runSteps, STEP_SIZE } from "../json/steps.ts";
import { type Draft, type RequestRule, readDraft, serializeTextBlock } from "./draft.ts";

const DOCUMENT_OMITTED_TEXT =
  "[Document left out: this backend takes no PDFs or other documents. Get its text another way, such as pdftotext, or tell the user.]";
const IMAGE_OMITTED_TEXT =
  "[Image left out: this model does not accept it. If you need its content, tell the user to select a model with vision.]";
const IMAGE_MOVED_TEXT = "[The image follows the tool results.]";
// Ollama drops an image without an error if the model has no vision.
const IMAGE_ATTACHED_TEXT = "[An image is attached. If you cannot see it, the server left it out: tell the user.]";

export const replaceDocumentsRule: RequestRule = {
  name: "media",
  description: "Replaces a `document` block with its plain text, or with a notice that it was omitted.",
  rationale: "These backends reject it on every later turn, or drop it silently.",
  apply: (draft) => {
    const { json } = draft;
    draft.forEachLeafBlock((node) => {
      if (!json.equalsString(json.get(node, "type"), "document")) return;
      const source = json.get(node, "source");
      const text = json.equalsString(json.get(source, "type"), "text")
        ? json.getString(json.get(source, "data"))
        : undefined;
      draft.replaceWithText(node, text || DOCUMENT_OMITTED_TEXT);
    });
  },
};

/** Whether `node` is an image block that no rule has replaced. */
const isImage = ({ json, replacementTexts }: Draft, node: NodeIndex): boolean =>
  json.equalsString(json.get(node, "type"), "image") && !replacementTexts.has(node);

const findImages = (draft: Draft): NodeIndex[] => {
  const images: NodeIndex[] = [];
  draft.forEachLeafBlock((node) => {
    if (isImage(draft, node)) images.push(node);
  });
  return images;
};

export const containsImage = (json: JsonDocument): boolean => findImages(runSteps(readDraft(json))).length > 0;

/** Must run before `moveImagesRule`. */
export const replaceImagesRule: RequestRule = {
  name: "media",
  description:
    "Replaces each image with a notice that it was omitted. If any other model rejects an image, the request is resent once with this edit.",
  rationale: "After an error, Claude Code would delete the image from the session, also for Claude.",
  apply: (draft) =>
    forEachInSteps(findImages(draft), (image) => {
      // Edits the keys instead of replacing the block, to preserve its `cache_control`.
      draft.replacementTexts.set(image, IMAGE_OMITTED_TEXT);
      draft.replace(draft.json.get(image, "type") ?? image, "text");
      draft.removeKey(image, "source");
      draft.addKey(image, "text", JSON.stringify(IMAGE_OMITTED_TEXT));
    }),
};

export const moveImagesRule: RequestRule = {
  name: "media",
  description:
    "Moves an image out of a tool result to after the results, and adds a text notice to any message with an image.",
  rationale: "Local servers reject an image in a tool result, or drop it silently.",
  *apply(draft) {
    const { json } = draft;
    let imageCount = 0;
    for (const message of draft.messages) {
      if (message.role !== "user") continue;
      const nestedImages = message.blocks.flatMap(({ type, node }) =>
        type === "tool_result" ? json.getItems(json.get(node, "content")).filter((item) => isImage(draft, item)) : [],
      );
      for (const image of nestedImages) {
        if (++imageCount % STEP_SIZE === 0) yield;
        draft.replaceWithText(image, IMAGE_MOVED_TEXT);
        // The span starts after the opening brace, so that the replacement splice is not applied to the copy.
        draft.appendBlock(message, ["{", { start: json.getStart(image) + 1, end: json.getEnd(image) }]);
      }
      if (nestedImages.length > 0 || message.blocks.some(({ node }) => isImage(draft, node)))
        draft.appendBlock(message, [serializeTextBlock(IMAGE_ATTACHED_TEXT)]);
    }
  },
};
