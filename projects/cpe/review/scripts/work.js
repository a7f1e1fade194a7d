// The user's work: each image's boxes and whether it is done, its history, and its copy in the browser.

const $ = (id) => document.getElementById(id);
const review = JSON.parse($("review").textContent);
const images = review.images.filter((image) => image.picture);

// Each image has an entry of its own, so that two tabs, or two pages of one run, lose none of each other's.
const RUN_PREFIX = `cpe-review/1/${review.key}/`;
const IMAGE_PREFIX = `${RUN_PREFIX}image/`;
const undoable = [];
const redoable = [];
let finishedElsewhere = []; // on another page of this run, which had other images
let storageWorks = true;
let unsaved = false;

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    storageWorks = false;
    $("no-storage").hidden = false;
  }
}

function loadWork() {
  const entries = withStorage((storage) =>
    Object.keys(storage)
      .filter((key) => key.startsWith(IMAGE_PREFIX))
      .sort()
      .map((key) => JSON.parse(storage.getItem(key))),
  );
  const byName = new Map(review.images.map((image) => [image.name, image]));
  finishedElsewhere = [];
  for (const entry of entries ?? []) {
    const image = byName.get(entry.name);
    if (!image && entry.done) finishedElsewhere.push(entry);
    if (image?.digest === entry.digest) Object.assign(image, stateOf(entry));
  }
}

function setState(image, state) {
  const { name, digest, width, height } = Object.assign(image, state);
  const entry = JSON.stringify({ name, digest, width, height, ...stateOf(image) });
  withStorage((storage) => storage.setItem(IMAGE_PREFIX + name, entry));
  unsaved = true;
}

const stateOf = ({ boxes, done, edited = false }) => ({ boxes, done, edited });

// One step of the history. Steps in a row with the same `series` are undone together.
function change(image, update, series = null) {
  const before = series && undoable.at(-1)?.series === series ? undoable.pop().state : stateOf(image);
  undoable.push({ image, state: before, series });
  redoable.length = 0;
  setState(image, update);
}

// Undo or redo. Returns the image that changed, if any did.
function travel(from, to) {
  const step = from.pop();
  if (!step) return null;
  to.push({ image: step.image, state: stateOf(step.image) });
  setState(step.image, step.state);
  return step.image;
}

const finishedImages = () => [...review.images.filter((image) => image.done), ...finishedElsewhere];
const lackingTags = (image) => image.tags.filter((tag) => !image.boxes.some((box) => box.label === tag));
const rememberPlace = (image) => withStorage((storage) => storage.setItem(`${RUN_PREFIX}place`, image.name));
const rememberedPlace = () => withStorage((storage) => storage.getItem(`${RUN_PREFIX}place`));
