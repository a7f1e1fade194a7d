// Mouse, pen and fingers on the stage. A drag draws, unless it starts on the selected box. So a box can be
// drawn inside or across others, and none moves by accident.

const CLICK_SLOP = 4; // screen pixels that a click may move
const RESIZE_CURSORS = { x1y1: "nwse", x2y2: "nwse", x1y2: "nesw", x2y1: "nesw", x1: "ew", x2: "ew", y1: "ns", y2: "ns" };

const pressed = new Map(); // the screen point of each pointer that is down
let drag = null; // {start, from, edges, label, box}: `box` is the result so far, and is unset for a click
let cursor = null; // {x, y, onSelected} while a mouse or pen is over the stage
let spaceHeld = false;

function screenPoint(event) {
  const { left, top } = stage.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

// In image pixels
const reachOf = (event) => (event.pointerType === "touch" ? 18 : 7) / view.scale;

// The selected box's edges that a drag from here would move: [] for the whole box, and null to draw.
function grabbedEdges(event) {
  if (!selectedBox() || event.shiftKey) return null;
  return edgesAt(selectedBox(), toImage(screenPoint(event)), reachOf(event));
}

function boxesUnder(event) {
  if (editor.hideBoxes) return [];
  return boxesAt(editor.image.boxes, toImage(screenPoint(event)), reachOf(event) / 2);
}

function cancelDrag() {
  drag = null;
  pressed.clear();
  redraw();
}

function press(event) {
  const start = screenPoint(event);
  stage.focus();
  stage.setPointerCapture(event.pointerId);
  pressed.set(event.pointerId, start);
  const pans = event.button !== 0 || spaceHeld || pressed.size > 1;
  drag = pans ? null : { start, from: toImage(start), edges: grabbedEdges(event), label: currentLabel() };
  if (pans) stage.style.cursor = "grabbing";
  redraw();
}

function move(event) {
  const point = screenPoint(event);
  cursor = event.pointerType === "touch" ? null : point;
  if (drag && pressed.has(event.pointerId)) dragTo(point);
  else if (pressed.has(event.pointerId)) panOrPinch(event.pointerId, point);
  else hover(event);
  redraw();
}

function dragTo(point) {
  if (cursor) cursor.onSelected = Boolean(drag.edges);
  if (!drag.box && distance(point, drag.start) < CLICK_SLOP) return;
  const { from, edges, label } = drag;
  const image = editor.image;
  const to = toImage(point);
  if (!edges) drag.box = fitted({ label, x1: from.x, y1: from.y, x2: to.x, y2: to.y }, image);
  else if (edges.length) drag.box = resized(selectedBox(), edges, to.x - from.x, to.y - from.y, image);
  else drag.box = moved(selectedBox(), to.x - from.x, to.y - from.y, image);
  if (!edges) editor.selected = -1;
  editor.hovered = -1;
}

function panOrPinch(pointerId, point) {
  const last = pressed.get(pointerId);
  const other = [...pressed].find(([id]) => id !== pointerId)?.[1];
  pressed.set(pointerId, point);
  cursor = null;
  if (!other) return panBy(point.x - last.x, point.y - last.y);
  const middle = ({ x, y }) => ({ x: (x + other.x) / 2, y: (y + other.y) / 2 });
  const factor = Math.max(distance(point, other), 1) / Math.max(distance(last, other), 1);
  setView(view.scale * factor, toImage(middle(last)), middle(point));
}

function hover(event) {
  const edges = grabbedEdges(event);
  const shape = !edges ? "crosshair" : edges.length ? `${RESIZE_CURSORS[edges.join("")]}-resize` : "move";
  stage.style.cursor = spaceHeld ? "grab" : shape;
  if (cursor) cursor.onSelected = Boolean(edges);
  setHovered(edges ? -1 : (boxesUnder(event)[0] ?? -1));
}

function release(event) {
  if (!pressed.delete(event.pointerId)) return;
  const ended = drag;
  drag = null;
  if (ended && !ended.box) {
    const under = boxesUnder(event); // each click goes one box deeper, and then to none
    select(under[under.indexOf(editor.selected) + 1] ?? -1);
  } else if (ended) {
    const { x1, y1, x2, y2 } = toScreen(ended.box);
    if (isTooSmall(ended.box) || (!ended.edges && Math.min(x2 - x1, y2 - y1) < CLICK_SLOP)) refresh();
    else if (ended.edges) replaceSelected(ended.box);
    else addBox(ended.box);
  }
  hover(event);
}

function scroll(event) {
  event.preventDefault();
  const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 32);
  const speed = event.ctrlKey ? 0.01 : 0.002; // a pinch on a touchpad comes as small steps with Ctrl
  zoomBy(Math.exp(clamp(-pixels * speed, -0.4, 0.4)), screenPoint(event));
}

stage.addEventListener("pointerdown", press);
stage.addEventListener("pointermove", move);
stage.addEventListener("pointerup", release);
stage.addEventListener("pointercancel", cancelDrag);
stage.addEventListener("pointerleave", () => {
  cursor = null;
  setHovered(-1);
});
stage.addEventListener("wheel", scroll, { passive: false });
stage.addEventListener("contextmenu", (event) => event.preventDefault());
