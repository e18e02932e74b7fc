// Stored documents. They are saved and never shown, as they may hold anything.

import { readDocument } from "./api.js";
import { h } from "./dom.js";
import { button, form } from "./parts.js";

const TIME_TO_SAVE_MS = 60_000;

export const documentsOf = ({ context_pointer, attachments }) =>
  [context_pointer, ...(attachments ?? [])].filter(Boolean).map(download);

export function download(pointer) {
  const [id, range] = pointer.replace(/^context:\/\//i, "").split("#");
  async function save() {
    const content = await readDocument(id, range);
    // With its own type, a page among them could be opened under our origin.
    const url = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
    const extension = content.type.match(/\/(pdf|png|jpeg|json|csv|zip)\b/)?.[1];
    const name = `${id}.${extension ?? (content.type.startsWith("text/") ? "txt" : "bin")}`;
    h("a", { href: url, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(url), TIME_TO_SAVE_MS);
  }
  return form(save, h("div.document", h("code", pointer), button("Download")));
}
