"""What the headings of tables usually mean. The constants hold headings as `heading_key` spells them."""

import re
import unicodedata

from detectron2_ext.data.layout import is_image, unread_kind


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Of several in one table, the first here counts.
IMAGE_HEADINGS = _words(
    "imagepath filepath sourcefile path filename imagefile imagename image images file img fname photo "
    "picture imgpath imgname imageid imgid photoid id name idcode fileid photoname datei dateiname bild "
    "foto fichier archivo imagen"
)
LIST_HEADINGS = ("tags", "labels", "classes", "categories")
TAG_HEADINGS = (*LIST_HEADINGS, "tag", "classname", "labelname", "categoryname", "label", "class", "category")
MORE_TAGS = re.compile(r"(second(ary)?|2nd|other|extra|additional|more)(tags?|labels?|class(es)?|species)")

SPECIES_HEADINGS = _words("species speciesname commonname scientificname art tierart espece especie")
# Keywords as ExifTool names them, each with the mark between its levels. A photo has several.
KEYWORD_HEADINGS = {
    **dict.fromkeys(("keywords", "keyword", "subject", "xpkeywords"), ""),
    **{"hierarchicalsubject": "|", "catalogsets": "|", "tagslist": "/", "lastkeywordxmp": "/"},
}
# A heading that ends in one of these words, such as "Finding Labels", may name tags.
TAG_WORDS = re.compile(
    r"tags?|labels?|class(es)?|categor(y|ies)|classification|species|keywords?|choices?|taxon(omy)?|animals?"
    r"|objects?|annotations?|findings?|diagnos[ie]s|dx|defects?|diseases?|breed|target|sighting"
)
# Tags under these outweigh columns of 0 and 1. Under `breed` or `subject` they may be a mere detail.
SURE_ENDINGS = (*SPECIES_HEADINGS, *_words("tags labels keywords choice hierarchicalsubject tagslist"))
FOLDER_HEADINGS = _words("relativepath folder subfolder directory dir path folderpath foldername")
PLACE_HEADINGS = _words("site station camera cam location deployment deploymentid cameraid")
PRESENCE_HEADINGS = ("confidence", "present", "presence", "ispresent", "ispositive", "value")
COUNT_HEADINGS = _words(
    "count counts n number num quantity qty individuals individualcount numberofanimals "
    "numberofindividuals numberofobjects groupsize anzahl nombre"
)
# Columns that are no class, even if they hold only 0 and 1.
BOOKKEEPING = _words(
    "id index idx row no nr unnamed total sum fold kfold split subset isvalid isval istrain istest "
    "istrainingimage reviewed verified checked done deleteflag delete flagged favorite favourite "
    "highlighted difficult truncated occluded iscrowd notes note comment comments remarks annotator "
    "rating"
)
BOOKKEEPING += COUNT_HEADINGS + PRESENCE_HEADINGS
# A heading with one of these words describes the picture, unless its column holds only 0 and 1.
DETAIL_WORDS = _words(
    "id index idx no nr name path folder directory url source set split site station location place plot "
    "camera cam deployment project survey date time datetime timestamp year month day hour minute at "
    "season width height size area x y w h xmin ymin xmax ymax bbox lat lon latitude longitude "
    "altitude elevation depth distance temp temperature weather age sex gender patient sequence seq frame "
    "batch observer author photographer user by license licence quality score iso text caption "
    "description title notes note comment comments total"
)


def heading_key(heading: str) -> str:
    """In lower case, without accents, spaces, punctuation or a group such as ExifTool's `XMP:`."""
    return "".join(heading_words(heading))


def heading_words(heading: str) -> list[str]:
    """`Finding Labels`, `finding_labels` and `FindingLabels` all give finding and labels."""
    text = re.sub(r"^(XMP|IPTC|EXIF|IFD0|File|System)[\w-]*:", "", heading)
    text = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


def names_file(cell: str) -> bool:
    """Whether a cell ends like a picture's or a video's name."""
    return is_image(cell) or unread_kind(cell) is not None
