"""What the name of a table's column, or of a record's field, says that it holds."""

import re

from retrieval.data.files.finding import fold

IMAGE_HEADING = re.compile(
    r"(image|img|file|photo|picture|path)s?(file|name|path|id|filename|filepath)?|fname"
)
LABEL_HEADING = re.compile(
    r"(label|tag|keyword|target|class|classe|category|categorie|choice)s?(name|names)?\d*"
)
# What a labelling tool records about the work itself.
BOOKKEEPING = re.compile(r"id|annotationid|annotator|(created|updated)at|leadtime|agreement|totalannotations")


def heading_key(heading: str) -> str:
    """A heading without case, spaces or punctuation: "File name" and file_name are the same."""
    return re.sub(r"[\W_]", "", fold(heading))
