// Everything round the stage. Users' names go in as text nodes only.

const NUMBER_KEYS = 9;
const TOAST_SECONDS = 7;

const thumbnails = new Map(); // by image
let classOrder = []; // the labels as they are listed. The first nine have number keys.
let toastTimer;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const counted = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;
const isolated = (text) => `\u2068${text}\u2069`; // a right-to-left name leaves its sentence in order
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

function lackingText(image) {
  const names = lackingTags(image).map((tag) => isolated(review.classes[tag])).join(", ");
  return `Image ${images.indexOf(image) + 1} has no box for ${names}. That is fine if the tag is wrong.`;
}

function toast(text) {
  $("toast").textContent = text.trim();
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("toast").replaceChildren(), 1000 * TOAST_SECONDS);
}

// With more classes than colours, the open image's classes still get one each.
function colourOf(label) {
  const { classes, colours } = review;
  return colours[(classes.length > colours.length ? classOrder.indexOf(label) : label) % colours.length];
}

function swatchAndName(label) {
  const swatch = element("i", { className: "swatch" });
  swatch.style.background = colourOf(label);
  return [swatch, element("bdi", { className: "name", title: review.classes[label] }, review.classes[label])];
}

// The lists have keys of their own, so Tab passes over their rows.
function row(label, isCurrent, onclick, ...details) {
  const button = element("button", { onclick, tabIndex: -1 }, ...swatchAndName(label), ...details);
  return element("div", { className: isCurrent ? "row current" : "row" }, button);
}

function fillList(list, rows) {
  list.replaceChildren(...rows);
  list.querySelector(".current")?.scrollIntoView({ block: "nearest" });
}

function buildStrip() {
  for (const [place, image] of images.entries()) {
    if (image.earlier && !images[place - 1]?.earlier) $("strip").append(element("h2", {}, "Earlier rounds"));
    const picture = element("img", { src: image.thumbnail, alt: "", draggable: false });
    const properties = { title: image.name, tabIndex: -1, onclick: () => openImage(image) };
    thumbnails.set(image, element("button", properties, picture, element("span", {}, place + 1)));
    $("strip").append(thumbnails.get(image));
  }
}

// With few classes each keeps its number. With many, the open image's come first.
function orderClasses() {
  const { tags, boxes } = editor.image;
  const isLong = review.classes.length > NUMBER_KEYS;
  classOrder = [...new Set([...(isLong ? [...tags, ...boxes.map((box) => box.label)] : []), ...review.classes.keys()])];
  Object.assign($("search"), { value: "", hidden: !isLong });
  $("class-section").hidden = review.classes.length === 1;
  $("classes").scrollTop = 0;
}

// Those that hold the search text: the exact name first, then names that start with it.
function matchingClasses() {
  const wanted = folded($("search").value.trim());
  if (!wanted) return classOrder;
  const name = (label) => folded(review.classes[label]);
  const rank = (label) => (name(label) === wanted ? 0 : name(label).startsWith(wanted) ? 1 : 2);
  return classOrder.filter((label) => name(label).includes(wanted)).sort((a, b) => rank(a) - rank(b));
}

function pickClass(label) {
  $("search").value = "";
  stage.focus();
  setLabel(label ?? currentLabel());
}

function showClasses() {
  const labels = matchingClasses();
  const current = $("search").value ? labels[0] : currentLabel();
  const rows = labels.map((label, place) => {
    const key = place < NUMBER_KEYS && !$("search").value ? [element("kbd", {}, place + 1)] : [];
    return row(label, label === current, () => pickClass(label), ...key);
  });
  $("class-title").textContent = selectedBox() ? "Class of the selected box" : "Class of the next box";
  fillList($("classes"), rows.length ? rows : [element("p", { className: "note" }, "No class has that name.")]);
}

function showBoxes() {
  const boxes = editor.image.boxes;
  const rows = boxes.map((box, index) => {
    const size = element("small", {}, `${Math.round(box.x2 - box.x1)} × ${Math.round(box.y2 - box.y1)}`);
    const line = row(box.label, index === editor.selected, () => selectAndReveal(index), size);
    const remove = { className: "quiet", title: "Delete", tabIndex: -1, onclick: () => deleteBox(index) };
    line.append(element("button", remove, "×"));
    return Object.assign(line, { onpointerenter: () => setHovered(index), onpointerleave: () => setHovered(-1) });
  });
  $("box-count").textContent = counted(boxes.length, "box", "boxes");
  $("clear").disabled = !boxes.length;
  fillList($("boxes"), rows);
}

function setHovered(hovered) {
  editor.hovered = hovered;
  [...$("boxes").children].forEach((line, index) => line.classList.toggle("hovered", index === hovered));
  redraw();
}

function showTags() {
  const { tags, boxes } = editor.image;
  const chips = tags.map((tag) => {
    const count = boxes.filter((box) => box.label === tag).length;
    const className = count ? "tag" : "tag lacking";
    return element("span", { className }, ...swatchAndName(tag), element("small", {}, count || "no box"));
  });
  $("tags").replaceChildren(...(chips.length ? chips : ["Nothing"]));
}

function showProgress() {
  for (const [image, button] of thumbnails) {
    const finished = lackingTags(image).length ? "lacking" : "done";
    button.dataset.state = image.done ? finished : image.edited ? "edited" : "new";
    button.setAttribute("aria-current", image === editor.image);
  }
  const round = images.filter((image) => !image.earlier);
  const done = round.filter((image) => image.done).length;
  const before = finishedImages().length - done;
  Object.assign($("progress"), { max: round.length, value: done });
  $("progress-text").textContent = `${done} of ${round.length} done${before ? `, and ${before} from before` : ""}`;
  $("save").classList.toggle("primary", done === round.length);
}

function showPanels() {
  const { image, hideBoxes } = editor;
  Object.assign($("file-name"), { textContent: image.name, title: image.name });
  $("previous").disabled = image === images[0];
  $("next").disabled = image === images.at(-1);
  $("undo").disabled = !undoable.length;
  $("redo").disabled = !redoable.length;
  $("hide").setAttribute("aria-pressed", hideBoxes);
  $("done").checked = image.done;
  $("hint").textContent = selectedBox()
    ? "Drag the box or its edges  ·  Delete removes it  ·  Shift and drag draws over it  ·  Esc lets go"
    : "Drag to draw a box  ·  Click a box to change it  ·  Scroll to zoom  ·  Right-drag to pan";
  showProgress();
  showTags();
  showClasses();
  showBoxes();
}
