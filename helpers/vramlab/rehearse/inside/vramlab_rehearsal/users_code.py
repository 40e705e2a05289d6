"""Adds calls to the user's own code as Python compiles it. The files stay as they are.

- `for batch in loader` becomes `for batch in __rehearsed__(loader)`: see loops.py.
- `step % 500 == 0` becomes `__periodic__(step, 500, 0)`, and `if test` becomes `if __watched__(test)`: see branches.py.
- An `except` block first calls `__swallowed__()`.
"""

import ast
import builtins
import os
import re
import runpy
import sys
from importlib.machinery import SourceFileLoader
from traceback import walk_tb
from types import CodeType
from typing import Any

from simulated_kernels import notes, places
from simulated_kernels.imports import around

from . import STEPS, branches, loops

PRINTING = re.compile(r"print|log(?!it)|warn|write|set_description|set_postfix|add_scalar")
COUNTER = re.compile(r"step|epoch|iter|idx|^i$")
HARMLESS = (ImportError, StopIteration, FileExistsError)


class Rewriter(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        decorators = " ".join(map(ast.unparse, node.decorator_list))
        may_be_compiled = node.name == "forward" or "jit" in decorators or "compile" in decorators
        return node if may_be_compiled else self.generic_visit(node)

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if not contains(node, ast.Yield, ast.YieldFrom):  # such a loop only feeds the training loop
            may_end_early = ast.Constant(any(map(can_leave, node.body)))
            node.iter = ast.copy_location(call("__rehearsed__", node.iter, may_end_early), node.iter)
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        if node.orelse or contains(node, ast.Yield, ast.YieldFrom):
            return node
        leave_at_the_end = ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], [])
        rounds = call("__rehearsed__", ast.Constant(None), ast.Constant(True))
        loop = ast.For(ast.Name("__turn__", ast.Store()), rounds, [leave_at_the_end, *node.body], [], None)
        return ast.copy_location(loop, node)

    def visit_If(self, node: ast.If) -> ast.AST:
        names = [ast.unparse(one) for one in ast.walk(node.test) if isinstance(one, ast.Name | ast.Attribute)]
        steps = tuple(name for name in names if COUNTER.search(name))
        does_work = any(map(is_work, node.body))
        self.generic_visit(node)
        if does_work:
            node.test = ast.copy_location(call("__watched__", node.test, ast.Constant(steps)), node.test)  # type: ignore[arg-type]
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(ast.BinOp(op=ast.Mod()) as left, [ast.Eq()], [remainder]):
                return periodic(left, remainder) or node
            case ast.Compare(ast.BinOp(op=ast.Mod()) as left, [ast.NotEq()], [remainder]):
                is_due = periodic(left, remainder)
                return ast.copy_location(ast.UnaryOp(ast.Not(), is_due), node) if is_due else node
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        match node:
            case ast.UnaryOp(ast.Not(), ast.BinOp(op=ast.Mod()) as left):
                return periodic(left, ast.Constant(0)) or node
        return self.generic_visit(node)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        if not contains(node, ast.Raise):
            node.body.insert(0, ast.copy_location(ast.Expr(call("__swallowed__")), node))
        return node


def periodic(division: ast.BinOp, remainder: ast.expr) -> ast.expr | None:
    if contains(division.left, ast.Call, ast.Subscript):  # a length, and not a step
        return None
    is_named_as_a_step = ast.Constant(bool(COUNTER.search(ast.unparse(division.left))))
    return ast.copy_location(
        call("__periodic__", division.left, division.right, remainder, is_named_as_a_step), division
    )


def is_work(statement: ast.stmt) -> bool:
    """Whether it could take memory. Printing cannot."""
    if isinstance(statement, ast.Raise):
        return False
    called = [ast.unparse(one.func) for one in ast.walk(statement) if isinstance(one, ast.Call)]
    if isinstance(statement, ast.Expr) and called and PRINTING.search(called[0]):
        return False
    return bool(called) or "requires_grad" in ast.unparse(statement)


def can_leave(statement: ast.AST) -> bool:
    """Whether it can end the loop that it stands in."""
    if isinstance(statement, ast.For | ast.While):
        return contains(statement, ast.Return)
    return isinstance(statement, ast.Break | ast.Return) or any(map(can_leave, ast.iter_child_nodes(statement)))


def contains(node: ast.AST, *kinds: type) -> bool:
    return any(isinstance(inner, kinds) for inner in ast.walk(node))


def call(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(args), [])


def compiled(source: str | bytes, file: str, flags: int = 0) -> CodeType:
    tree = ast.parse(source, file)
    if STEPS != "all" and places.is_the_users(file):
        tree = ast.fix_missing_locations(Rewriter().visit(tree))
    return compile(tree, file, "exec", flags, dont_inherit=True)


def swallowed() -> None:
    error = sys.exc_info()[1]
    torch = sys.modules.get("torch")
    if not isinstance(error, Exception) or isinstance(error, HARMLESS) or not torch or not torch.cuda.is_initialized():
        return
    if not isinstance(error, torch.OutOfMemoryError):  # ending.py has noted that one
        place = places.as_text(places.users_line(places.stack()))
        files = [frame.f_code.co_filename for frame, _ in walk_tb(error.__traceback__)]
        has_cut_work_short = isinstance(error, RuntimeError) or any("-packages/torch/" in file for file in files)
        word = "swallowed_by_the_script" if has_cut_work_short else "caught_by_the_script"
        notes.write_once(word, f"{place}: {type(error).__name__}")


def run_the_script(event: str, arguments: tuple[Any, ...]) -> None:
    """Python tells us that it is about to run the script, and offers no way to change it. So we run it, and exit."""
    if event == "cpython.run_file" and places.is_the_users(script := os.path.abspath(arguments[0])):
        with open(script, "rb") as file:
            code = compiled(file.read(), script)
        names = vars(sys.modules["__main__"])
        names.update(__file__=script, __cached__=None)
        exec(code, names)
        sys.exit(0)


def rewrite_when_it_loads() -> None:
    vars(builtins).update(__rehearsed__=loops.rehearsed, __swallowed__=swallowed)
    vars(builtins).update(__periodic__=branches.is_due, __watched__=branches.watched)
    if sys.argv[0].lower().endswith(".py"):
        run_the_script.__cantrace__ = True  # type: ignore[attr-defined]
        sys.addaudithook(run_the_script)
    vars(runpy)["compile"] = lambda source, file, _: compiled(source, file)  # how a spawned process loads the script
    script_folder = os.path.dirname(os.path.abspath(sys.argv[0]))

    @around(SourceFileLoader, "get_code")
    def rewritten(get_code: Any, loader: Any, name: str) -> Any:
        is_nearby = loader.path.startswith((os.environ["VRAMLAB_REHEARSAL_FOLDER"], script_folder))
        if is_nearby and places.is_the_users(loader.path):
            return compiled(loader.get_source(name), loader.path)
        return get_code(loader, name)
