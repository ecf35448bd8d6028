"""The kernel SVM."""

from retrieval.feedback.svm.machine import KernelSVM

__all__ = ["KernelSVM"]
