"""Someone at the review page, who sees the screen and has a mouse and a keyboard."""

import io
import json

import numpy as np
from PIL import Image


class User:
    def __init__(self, tab, downloads):
        self.tab, self.downloads = tab, downloads

    def open(self, page):
        self.tab.goto(page.as_uri())

    def press(self, *keys):
        for key in keys:
            self.tab.keyboard.press(key)

    def text(self, selector):
        return self.tab.locator(selector).text_content()

    def texts(self, selector):
        return self.tab.locator(selector).all_text_contents()

    def picture(self):
        """Where the browser has laid the picture out."""
        return self.tab.locator("#picture").bounding_box()

    def on_screen(self, x, y):
        """A point of a 400 x 300 photo."""
        place = self.picture()
        return place["x"] + x / 400 * place["width"], place["y"] + y / 300 * place["height"]

    def click(self, x, y):
        self.tab.mouse.click(*self.on_screen(x, y))

    def drag(self, x1, y1, x2, y2, **how):
        self.drag_on_screen(*self.on_screen(x1, y1), *self.on_screen(x2, y2), **how)

    def drag_on_screen(self, x1, y1, x2, y2, button="left", holding=None):
        mouse, keyboard = self.tab.mouse, self.tab.keyboard
        mouse.move(x1, y1)
        if holding:
            keyboard.down(holding)
        mouse.down(button=button)
        mouse.move(x2, y2)
        mouse.up(button=button)
        if holding:
            keyboard.up(holding)

    def red_mark(self):
        """The box on the screen of what is pure red in the picture."""
        self.tab.evaluate("document.getElementById('picture').decode()")
        pixels = np.array(Image.open(io.BytesIO(self.tab.screenshot(type="jpeg", quality=95))), int)
        pixels[:, : int(self.picture()["x"])] = 0  # the thumbnails
        rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 1:].max(axis=2) > 130)
        return int(columns.min()), int(rows.min()), int(columns.max() + 1), int(rows.max() + 1)

    def save(self):
        """The downloaded file."""
        with self.tab.expect_download() as started:
            self.press("Control+s")
        started.value.save_as(path := self.downloads / started.value.suggested_filename)
        self.press("Escape")
        return path

    def saved_boxes(self):
        return boxes_in(self.save())


def boxes_in(path):
    """By file name, each box of a COCO file as (class, x1, y1, x2, y2) in whole pixels."""
    coco = json.loads(path.read_text("utf-8"))
    names = {category["id"]: category["name"] for category in coco["categories"]}
    boxes = {image["id"]: [] for image in coco["images"]}
    for annotation in coco["annotations"]:
        x, y, width, height = annotation["bbox"]
        corners = map(round, (x, y, x + width, y + height))
        boxes[annotation["image_id"]].append((names[annotation["category_id"]], *corners))
    return {image["file_name"]: boxes[image["id"]] for image in coco["images"]}
