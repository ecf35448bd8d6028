"""What the tests of label files share."""

ROW = "0 .5 .5 .5 .5\n"


def causes(dataset):
    return [problem.cause for problem in dataset.notes]


def coco(categories, used, image=None):
    return {
        "images": [{"id": 1} | (image or {"file_name": "a.jpg"})],
        "categories": [{"id": n, "name": x, "supercategory": y} for n, (x, y) in enumerate(categories)],
        "annotations": [{"image_id": 1, "category_id": n, "bbox": [16, 12, 32, 24]} for n in used],
    }
