"""What the names of images, splits and datasets say. String work only: this runs once per image."""

import re
import unicodedata
from urllib.parse import unquote

ImageId = int | str

IMAGE_SUFFIXES = tuple(".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .gif .avif .heic .heif .hif".split())
RAW_SUFFIXES = tuple(".dng .raw .cr2 .cr3 .crw .nef .nrw .arw .raf .orf .rw2 .pef .srw".split())
# Pictures that are not read: cameras' raw files, drawings, editors' documents, and rare formats.
OTHER_PICTURES = RAW_SUFFIXES + tuple(".svg .eps .psd .xcf .jxl .jp2 .mpo .ico .tga .ppm .pgm .exr .hdr .dcm".split())
# COCO pads its ids, all under a million, to 12 digits. Asking for the zeros keeps timestamps out.
_COCO_NAME = re.compile(r"(?:.*/)?(?:COCO_[a-z]+\d{4}_)?000000(\d{6})(?:\.jpe?g)?", re.IGNORECASE)
_FLICKR8K_NAME = re.compile(r"\d+_[0-9a-f]{10}\.jpg")
_FLICKR30K_NAME = re.compile(r"[1-9]\d{4,9}\.jpg")
_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")
_SPLIT_WORDS = {word: word for word in ("train", "val", "test", "restval", "eval")}  # eval is val or test
_SPLIT_WORDS |= {"training": "train", "testing": "test", "evaluation": "eval"}
_SPLIT_WORDS |= dict.fromkeys(("valid", "validation", "validate", "dev"), "val")
_NUMBERING = re.compile(r"(?:#[A-Za-z][\w-]*)?#\d+$")  # dog.jpg#0, or dog.jpg#zhc#0 with a language
SPLIT_HINT = re.compile(r"split|(?<![a-z])k?folds?(?![a-z])|partition|hold.?out|train.?(val|test)", re.IGNORECASE)
_LOCAL_FILES = "/data/local-files/?d="  # how Label Studio links to a file on disk
URL_REMEDY = "its images are URLs, and capzoo downloads no photos. Download them with img2dataset, and name its folder."


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_picture_name(name: str) -> bool:
    """Whether it is a picture's file name, in a format that is read or not."""
    return name.lower().endswith(IMAGE_SUFFIXES + OTHER_PICTURES)


def clean_name(name: str) -> str:
    """One spelling for a path typed on any system: macOS decomposes accents, and Windows has its own slash."""
    return unicodedata.normalize("NFC", name.strip().replace("\\", "/").removeprefix("./"))


def image_name(cell: str) -> str:
    """The image that a cell names, without a caption's number."""
    name = cell.strip()
    if name.isdecimal() and not name.isascii():  # typed in full-width digits
        return unicodedata.normalize("NFKC", name)
    if _LOCAL_FILES in name:
        return unquote(name.partition(_LOCAL_FILES)[2])
    return _NUMBERING.sub("", name) if "#" in name else name


def is_url(name: str) -> bool:
    return name.lstrip()[:8].lower().startswith(("http://", "https://", "s3://", "gs://")) and _LOCAL_FILES not in name


def base_name(name: str) -> str:
    return name.rpartition("/")[2]


def coco_id(name: str) -> int | None:
    match = _COCO_NAME.fullmatch(name)
    return int(match[1]) if match else None


def image_id(name: str) -> ImageId:
    """COCO's integer where the name holds one or is one, else the name."""
    number = coco_id(name)
    return literal_id(name) if number is None else number


def literal_id(name: str) -> ImageId:
    """An id that prints as the name does: 42 for "42", but "007" for "007"."""
    return int(name) if _INTEGER.fullmatch(name) else name


def id_order(image: ImageId) -> tuple[bool, ImageId]:
    return isinstance(image, str), image


def dataset_of(name: str) -> str | None:
    """The public dataset whose images are named like this one."""
    if coco_id(name) is not None:
        return "coco"
    if _FLICKR8K_NAME.fullmatch(name):
        return "flickr8k"
    return "flickr30k" if _FLICKR30K_NAME.fullmatch(name) else None


def split_named(word: str) -> str | None:
    return _SPLIT_WORDS.get(unicodedata.normalize("NFKC", word).strip(" \t.").lower())


def split_within(name: str) -> str | None:
    """The one split that is mentioned, as in Flickr_8k.devImages.txt, flickr8ktrain.txt or captions_val2017.json."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    found = {split_named(re.sub(r"^k(?=...)|(images|imgs|set|list|ids|data|split)$", "", w.lower())) for w in words}
    found -= {None, "eval"} if len(found - {None}) > 1 else {None}
    return found.pop() if len(found) == 1 else None


def split_of_folders(name: str) -> str | None:
    """The split of train/dog.jpg or images/train/dog.jpg. In cars/train/1.jpg, the other folders show it is none."""
    return next(filter(None, map(split_named, name.split("/")[:-1][:2])), None)
