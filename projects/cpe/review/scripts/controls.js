// Keys and buttons, and the start.

const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
let arrowSeries = 0; // a held arrow key is one step of the history

function pressArrow([x, y], event) {
  const box = selectedBox();
  if (!box) return panBy(-60 * x, -60 * y);
  if (!event.repeat) arrowSeries += 1;
  const step = (event.repeat ? 8 : 2) / view.scale;
  const [dx, dy] = [x * step, y * step];
  const result = event.shiftKey
    ? resized(box, ["x2", "y2"], Math.max(dx, box.x1 - box.x2), Math.max(dy, box.y1 - box.y2), editor.image)
    : moved(box, dx, dy, editor.image);
  if (isTooSmall(result)) return;
  replaceSelected(result, `${arrowSeries} ${editor.selected}`);
  reveal(result);
}

function addBoxInView() {
  const { width, height } = editor.image;
  const { x, y } = toImage(stageCentre());
  const half = Math.max(Math.min(60 / view.scale, width / 4, height / 4), SMALLEST_BOX);
  addBox(fitted({ label: currentLabel(), x1: x - half, y1: y - half, x2: x + half, y2: y + half }, editor.image));
}

function toggleBoxes() {
  editor.hideBoxes = !editor.hideBoxes;
  refresh();
}

// The second half of a double click would finish the next image unseen.
function finishOnce(click) {
  if (click?.detail !== 2) finishAndGoOn();
}

const undo = () => undoOrRedo(undoable, redoable);
const redo = () => undoOrRedo(redoable, undoable);

// Each action with its button's id, if it has one, and its keys. "mod" is Ctrl, or Command on a Mac.
const ACTIONS = [
  [finishOnce, "finish", "enter"],
  [() => setDone(!editor.image.done), "done", "d"],
  [() => stepImage(1), "next", "n", "pagedown"],
  [() => stepImage(-1), "previous", "p", "pageup"],
  [() => stepBox(1), null, "j"],
  [() => stepBox(-1), null, "k"],
  [() => select(-1), null, "escape"],
  [addBoxInView, null, "b"],
  [() => deleteBox(editor.selected), null, "delete", "backspace"],
  [deleteAll, "clear", "x"],
  [() => $("search").focus(), null, "c"],
  [toggleBoxes, "hide", "h"],
  [() => zoomBy(1.5), "zoom-in", "+", "="],
  [() => zoomBy(1 / 1.5), "zoom-out", "-"],
  [zoomToFit, "zoom-fit", "0"],
  [() => selectedBox() && zoomToBox(selectedBox()), null, "z"],
  [undo, "undo", "mod+z"],
  [redo, "redo", "mod+shift+z", "mod+y"],
  [save, "save", "mod+s"],
  [() => $("keys").showModal(), "help", "?"],
  [copyCommand, "copy"],
];

// A layout without Latin letters goes by the key's place.
function keyName(event) {
  const byPlace = /^\p{L}$/u.test(event.key) && !/^\p{sc=Latin}$/u.test(event.key);
  const key = (byPlace ? event.code.replace("Key", "") : event.key).toLowerCase();
  return event.ctrlKey || event.metaKey ? `mod+${event.shiftKey ? "shift+" : ""}${key}` : key;
}

function actionFor(key, event) {
  if (key === " ") return () => (spaceHeld = true);
  if (Object.hasOwn(ARROWS, key)) return () => pressArrow(ARROWS[key], event);
  if (/^[1-9]$/.test(key)) return () => setLabel(classOrder[key - 1]);
  return ACTIONS.find(([, , ...keys]) => keys.includes(key))?.[0];
}

function pressKey(event) {
  if (document.querySelector("dialog[open]") || event.altKey || event.isComposing) return;
  const key = keyName(event);
  if (event.target === $("search") && key !== "mod+s") {
    if (key === "enter") pickClass($("search").value.trim() ? matchingClasses()[0] : undefined);
    if (key === "escape") pickClass(undefined);
    return;
  }
  if ((key === "enter" || key === " ") && event.target.matches("button, input")) return; // it presses that
  const action = actionFor(key, event);
  if (!action) return;
  event.preventDefault();
  if (drag && key === "escape") cancelDrag();
  // Enter that is held down would finish images unseen.
  if (!drag && !(event.repeat && ["enter", "d", "b", "mod+s"].includes(key))) action();
}

for (const [action, id] of ACTIONS) if (id) $(id).addEventListener("click", action);
$("search").addEventListener("input", showClasses);
addEventListener("keydown", pressKey);
addEventListener("keyup", (event) => (spaceHeld &&= event.key !== " "));
addEventListener("blur", () => (spaceHeld = false));
// After a click, Enter and Space go on meaning "done" and "pan", and do not press that button again.
addEventListener("click", (event) => event.detail && event.target !== $("search") && stage.focus());
for (const dialog of document.querySelectorAll("dialog")) dialog.addEventListener("close", () => stage.focus());
addEventListener("beforeunload", (event) => unsaved && !storageWorks && event.preventDefault());
addEventListener("storage", (event) => {
  if (!event.key?.startsWith(IMAGE_PREFIX)) return;
  loadWork(); // another tab has changed an image, which this tab's history must not write over
  undoable.length = redoable.length = 0;
  cancelDrag();
  select(-1);
});

loadWork();
buildStrip();
const place = rememberedPlace();
openImage(images.find((image) => image.name === place) ?? images.find((image) => !image.done) ?? images[0]);
stage.focus();
