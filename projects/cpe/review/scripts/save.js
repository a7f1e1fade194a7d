// Save: the finished images as a COCO file, and the command that trains with it.

function cocoOf(finished) {
  const rounded = (value) => Math.round(100 * value) / 100;
  const annotations = finished.flatMap((image, place) =>
    image.boxes.map(({ label, x1, y1, x2, y2 }) => {
      const [x, y] = [rounded(x1), rounded(y1)];
      const [width, height] = [rounded(rounded(x2) - x), rounded(rounded(y2) - y)];
      const bbox = [x, y, width, height];
      return { image_id: place + 1, category_id: label + 1, bbox, area: rounded(width * height), iscrowd: 0 };
    }),
  );
  return {
    info: { description: "Boxes corrected with cpe review" },
    licenses: [],
    categories: review.classes.map((name, label) => ({ id: label + 1, name })),
    images: finished.map(({ name, width, height, digest }, place) => {
      return { id: place + 1, file_name: name, width, height, digest };
    }),
    annotations: annotations.map((annotation, place) => ({ id: place + 1, ...annotation })),
  };
}

// A browser renames a second download of one name, and the command would then read the older boxes.
// So the name depends on the content, by FNV-1a.
function fileNameOf(text, imageCount) {
  let hash = 0x811c9dc5;
  for (const letter of text) hash = Math.imul(hash ^ letter.codePointAt(0), 0x01000193);
  return `${review.fileStem}-boxes-${imageCount}-${(hash >>> 0).toString(16).padStart(8, "0")}.json`;
}

function savedNotes() {
  const numbers = (list) => list.map((image) => images.indexOf(image) + 1).join(", ");
  const unfinished = images.filter((image) => !image.done && (image.edited || image.earlier));
  const lacking = images.filter((image) => image.done && lackingTags(image).length);
  const note = (list, className, text) => (list.length ? [element("p", { className }, text)] : []);
  const elsewhere = counted(finishedElsewhere.length, "image");
  return [
    ...note(unfinished, "warning", `Not in the file, since not marked done: image ${numbers(unfinished)}.`),
    ...note(lacking, "warning", `A tag has no box in image ${numbers(lacking)}. That is fine if the tag is wrong.`),
    ...note(finishedElsewhere, "note", `The file includes ${elsewhere} finished on another page of this run.`),
  ];
}

function save() {
  const finished = finishedImages();
  if (!finished.length) return toast("Mark an image done first: only finished images are saved.");
  const coco = cocoOf(finished);
  const text = `${JSON.stringify(coco)}\n`;
  const download = fileNameOf(text, finished.length);
  element("a", { download, href: URL.createObjectURL(new Blob([text], { type: "application/json" })) }).click();
  unsaved = false;

  const boxes = counted(coco.annotations.length, "box", "boxes");
  $("saved-title").textContent = `Saved ${counted(finished.length, "image")} with ${boxes}`;
  $("saved-name").textContent = download;
  const pieces = review.command.join(download).split(/( )(?=--)/); // so that lines break before flags
  $("command").replaceChildren(...pieces.map((piece) => (piece === " " ? piece : element("span", {}, piece))));
  $("saved-notes").replaceChildren(...savedNotes());
  $("copy").textContent = "Copy the command";
  toast("");
  $("saved").showModal();
  $("copy").focus();
}

async function copyCommand() {
  try {
    await navigator.clipboard.writeText($("command").textContent);
    $("copy").textContent = "Copied";
  } catch {
    getSelection().selectAllChildren($("command"));
    $("copy").textContent = "Press Ctrl+C to copy";
  }
}
