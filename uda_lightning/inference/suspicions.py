"""Signs, in a model's own answers, that its inputs are not what it was made for."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator

from uda_lightning.inference.results import Prediction
from uda_lightning.methods import AdaptationModule

_FEWEST_SAMPLES = 10
_NEARLY_ALL = 0.9


class Suspicions:
    """Counts answers as they come, so that none has to be kept."""

    def __init__(self, model: AdaptationModule, predictions: Iterable[Prediction] = ()) -> None:
        novelty, self.model = model.novelty, model
        self.limit = None if novelty is None else novelty.usual if novelty.threshold is None else novelty.threshold
        self.samples, self.novel, self.classes = 0, 0, Counter[int]()
        for prediction in predictions:
            self.add(prediction)

    def add(self, prediction: Prediction) -> None:
        self.samples += 1
        self.novel += self.limit is not None and prediction.novelty is not None and prediction.novelty > self.limit
        # Most segmented clouds have the same commonest part, so one counts only if that part is nearly all of it.
        if not self.model.per_point or prediction.probabilities.max() >= _NEARLY_ALL:
            self.classes[int(prediction.probabilities.argmax())] += 1

    def messages(self) -> Iterator[str]:
        if self.samples < _FEWEST_SAMPLES:
            return
        hint = "up axis, columns and sensor" if (self.model.preprocessing or {}).get("up_axis") else "kind of image"
        for label, count in self.classes.most_common(1):
            if count >= _NEARLY_ALL * self.samples:
                yield (
                    f"Nearly all answers are one class: {count:,} of {self.samples:,} are "
                    f"{self.model.class_names[label]!r}. If the inputs are more varied than that, check their {hint}."
                )
        if 2 * self.novel > self.samples:
            yield (
                f"Most inputs are novel: {self.novel:,} of {self.samples:,} are unlike what the model was trained on, "
                f"so its answers may be wrong. Check their {hint}, or adapt to them with fit --start_from."
            )

    def warn(self) -> None:
        for message in self.messages():
            warnings.warn(message, stacklevel=3)
