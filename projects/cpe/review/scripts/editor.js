// What is open and selected, and the edits that mouse and keyboard share.

const editor = {
  image: images[0],
  selected: -1, // an index into the image's boxes
  hovered: -1,
  label: 0, // of the next new box, unless one is selected
  hideBoxes: false,
};

const selectedBox = () => editor.image.boxes[editor.selected];
const currentLabel = () => selectedBox()?.label ?? editor.label;

function refresh() {
  showPanels();
  redraw();
}

function openImage(image) {
  if (!image) return;
  cancelDrag();
  Object.assign(editor, { image, selected: -1, hovered: -1, hideBoxes: false });
  if (image.tags.length && !image.tags.includes(editor.label)) editor.label = image.tags[0];
  rememberPlace(image);
  showPicture();
  orderClasses();
  refresh();
  thumbnails.get(image).scrollIntoView({ block: "nearest", inline: "nearest" });
}

const stepImage = (step) => openImage(images[images.indexOf(editor.image) + step]);

function select(index) {
  editor.selected = index;
  refresh();
}

function selectAndReveal(index) {
  select(index);
  if (selectedBox()) reveal(selectedBox());
}

function stepBox(step) {
  const count = editor.image.boxes.length;
  const from = editor.selected < 0 && step < 0 ? 0 : editor.selected;
  if (count) selectAndReveal((from + step + count) % count);
}

function setBoxes(boxes, selected, series) {
  change(editor.image, { boxes, edited: true }, series);
  editor.hovered = -1;
  select(selected);
}

function addBox(box) {
  editor.label = box.label;
  setBoxes([...editor.image.boxes, box], editor.image.boxes.length);
}

const replaceSelected = (box, series) =>
  setBoxes(editor.image.boxes.with(editor.selected, box), editor.selected, series);

function deleteBox(index) {
  if (editor.image.boxes[index]) setBoxes(editor.image.boxes.toSpliced(index, 1), -1);
}

function deleteAll() {
  if (editor.image.boxes.length) setBoxes([], -1);
}

function setLabel(label) {
  if (label === undefined) return;
  editor.label = label;
  if (selectedBox() && selectedBox().label !== label) replaceSelected({ ...selectedBox(), label });
  else refresh();
}

function setDone(done) {
  const image = editor.image;
  if (image.done !== done) change(image, { done });
  toast(done && lackingTags(image).length ? lackingText(image) : "");
  refresh();
}

function finishAndGoOn() {
  setDone(true);
  const place = images.indexOf(editor.image);
  const next = [...images.slice(place), ...images].find((image) => !image.done);
  if (next) openImage(next);
  else toast(`${$("toast").textContent} Every image is done. Press Save.`);
}

function undoOrRedo(from, to) {
  const count = editor.image.boxes.length;
  const image = travel(from, to);
  if (!image) return;
  toast("");
  if (image !== editor.image) openImage(image);
  else select(image.boxes.length === count ? editor.selected : -1);
}
