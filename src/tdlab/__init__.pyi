from . import tasks as tasks
from .errors import DivergenceError as DivergenceError
from .errors import InputError as InputError
from .logs import read_log as read_log
from .tasks import Task as Task
from .transitions import Transitions as Transitions
