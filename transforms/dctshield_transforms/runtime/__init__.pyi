from .bundles import RuntimeDoFn as RuntimeDoFn
from .fetching import unread as unread
from .model import Model as Model
from .process import Runtime as Runtime
from .progress import Reporter as Reporter
from .progress import RunProgress as RunProgress
from .progress import read_progress as read_progress
from .progress import report_planned as report_planned
