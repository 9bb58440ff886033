#!/usr/bin/env python3
"""KERNEL.cu: builds it for the emulator, in the folder $EMULATOR, and prints the library's path.

Each asm statement becomes calls to instructions.cpp, and each shared variable a reference into its block's memory.
"""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMPILER = [os.environ.get("FUZZ_CXX", "clang++-19"), "-std=c++20", "-w"]  # g++ 12 crashes on the Hopper GEMM
# Nothing overlaps here, and there are no caches or registers to manage.
IDLE = re.compile(r"\.reg|setp|bra|fence|.*prefetch|createpolicy|griddepcontrol|setmaxnreg|wgmma\.(fence|commit|wait)")
NOISE = re.compile(r"\.(m\d+n\d+(k\d+)?|\dd|mbarrier::complete_tx::bytes|L2::cache_hint)")
STRING = r'"(?:[^"\\]|\\.)*"'
STATEMENT = re.compile(rf'\basm(?: volatile)?\s*\(((?:\s*{STRING})+)((?:{STRING}|[^";])*)\)\s*;')
CONSTRAINT = re.compile(r'[:,\s]*"([=+]?)[a-z]"\s*(?=\()')


def operands_in(text):
    """Each one's mode and expression."""
    while found := CONSTRAINT.match(text):
        depth, end = 0, found.end()
        while depth := depth + {"(": 1, ")": -1}.get(text[end], 0):
            end += 1
        yield found[1], text[found.end() : end + 1]
        text = text[end + 1 :]


def functions_for(ptx):
    for statement in ptx.split(";"):
        found = re.match(r"[{}\s]*(?:\w+: )?(@\S+ )?([^\s{}]+)", statement)
        if found and not IDLE.match(found[2]):
            name = re.sub(r"\W+", "_", NOISE.sub("", found[2]))
            yield "ptx_" + name + "_if" * bool(found[1]) + "_from_registers" * (name[0] == "w" and "}, {" in statement)


def as_calls(statement):
    functions = [*functions_for("".join(each[1:-1] for each in re.findall(STRING, statement[1])))]
    if not functions:
        return ";"
    operands = [*operands_in(statement[2])]
    words = "".join("0, " if mode == "=" else f"emulated_word({value}), " for mode, value in operands)
    calls = "".join(f"{name}(x_, {len(operands)}); " for name in functions)
    results = (
        f"__builtin_memcpy(&{value}, x_ + {i}, sizeof {value}); " for i, (mode, value) in enumerate(operands) if mode
    )
    return f"{{ EmulatedWord x_[] = {{{words}0}}; {calls}{''.join(results)}}}"


def as_reference(declaration):
    name = re.search(r"(\w+)(\[.*)?$", declaration[1])[1]
    variable = f"struct Of_{name} {{ {declaration[1]}; }}; static char {name}_key; "
    return f"{variable}auto& {name} = ((Of_{name}*)emulated_static_smem(&{name}_key, sizeof(Of_{name})))->{name};"


def translated(path):
    includes = ["-I", HERE.parents[1] / "src", "-include", HERE / "cuda_language.h"]
    text = subprocess.check_output([*COMPILER, "-E", "-P", "-x", "c++", *includes, path], text=True)
    text = re.sub(r"extern __shared__ __align__\(\d+\) char (\w+)\[\];", r"char* \1 = emulated_dynamic_smem();", text)
    text = re.sub(r"__shared__ (?:__align__\(\d+\) )?([^;]+);", as_reference, STATEMENT.sub(as_calls, text))
    declarations = (
        f'extern "C" void {name}(unsigned long long*, int);' for name in sorted(set(re.findall(r"\bptx_\w+", text)))
    )
    symbol = "braze::" + re.search(r"BRAZE_KERNEL\w*\((\w+)\)", Path(path).read_text())[1]
    call = f"[](const auto&... given) {{ {symbol}(given...); }}"
    entry = f'extern "C" const auto emulated_kernel = emulated_kernel_of({symbol}, {call});'
    return "\n".join(["".join(declarations), text, entry, ""])


def main():
    folder, text = Path(os.environ["EMULATOR"]), translated(sys.argv[1])
    library = folder / "kernels" / f"{hashlib.sha256(text.encode()).hexdigest()}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        own = library.with_suffix(f".{os.getpid()}")
        flags = ["-fPIC", "-shared", "-fno-strict-aliasing", "-fwrapv", "-ffp-contract=off", "-Wno-c++11-narrowing"]
        # A misaligned vector faults on a GPU.
        flags += ["-fsanitize=alignment", "-fsanitize-trap=alignment"]
        command = [*COMPILER, *flags, "-x", "c++", "-", "-L", folder, "-lcuda", "-o", own]
        subprocess.run(command, input=text, text=True, check=True)
        own.replace(library)
    print(library, end="")


main()
