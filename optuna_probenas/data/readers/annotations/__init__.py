"""Readers for boxes and masks: COCO, Pascal VOC, YOLO and mask images."""
