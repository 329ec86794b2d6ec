// Shows attached files. They are fetched with the pass, so they cannot be plain links.

import { download } from "../../core/api.js";
import { h, saveFile } from "../../core/dom.js";
import { size } from "../../core/format.js";
import { useEffect, useRef, useState } from "../../vendor/hooks.js";
import { complain } from "../actions.js";
import { icon } from "../icons.js";

/** The types that are shown as pictures. SVG is not among them, because it can hold a script. */
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** @param {Api.Attachment[] | undefined} files */
export const fileList = (files) =>
  files !== undefined &&
  files.length > 0 &&
  h(
    "ul.files",
    files.map((file) => h("li", h(FileButton, { key: file.hash, file }))),
  );

/** @param {{file: Api.Attachment}} props */
function FileButton({ file }) {
  const [picture, setPicture] = useState("");
  const [isSeen, setSeen] = useState(false);
  const button = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => {
    const observer = new IntersectionObserver(
      (entries) => entries.some((entry) => entry.isIntersecting) && setSeen(true),
    );
    if (button.current && PICTURES.includes(file.media_type)) observer.observe(button.current);
    return () => observer.disconnect();
  }, []);
  useEffect(() => {
    if (!isSeen) return;
    const url = download(file).then(
      (bytes) => URL.createObjectURL(new Blob([bytes], { type: file.media_type })),
      // A file that has been pruned has no picture. Pressing it says why.
      () => "",
    );
    url.then(setPicture);
    return () => void url.then(URL.revokeObjectURL);
  }, [isSeen]);
  const onClick = () => download(file).then((bytes) => saveFile(file.name, [bytes]), complain);
  return h(
    "button.file",
    { type: "button", title: "Download", ref: button, onClick },
    picture && h("img", { src: picture, alt: "" }),
    h("span.file-name", icon("file"), h("bdi", file.name), h("span.faint", size(file.bytes))),
  );
}
