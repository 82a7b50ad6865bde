"""Random valid shaders with no race and no bad index, in as much of WGSL's syntax as we rewrite.

Code between ⟦ and ⟧ spells out what the specification promises and the runtime has to add. Code
between ⟪ and ⟫ is what the runtime has to mend, and the twin lacks.
"""

import random
import re

SIZE, GROUPS, ROW_WORDS = 4, 3, 32
# For each type, the ways into its parts, where # is an index below the number.
PARTS = {
    "Row": [(". v", "vec4u"), (". list", "List"), (". pairs [ #2 ]", "Pair"), (". n", "u32")],
    "Pair": [(". first", "u32"), (". größe", "List")],
    "List": [("[ #3 ]", "u32")],
    "vec4u": [(". x", "u32"), (". a", "u32"), ("[ #4 ]", "u32")],
}
SPELLINGS = {
    "u32": ["u32", "Word"],
    "vec4u": ["vec4u", "vec4<u32>"],
}
NAMES = ["a", "b", "min", "x", "p", "step", "नाम", "_c"]
BLANKS = ["\n", "\r\n", "\t", "/* y[9] /* } */ */", "// var z: u32; /*\n", "//\u2028", "\u200e"]

SPACES = {"function": "", "private": "", "workgroup": "", "storage": " , read_write"}
# What a function does through its pointer `to`: it passes a part on, and then changes another.
POKES = {
    "Row": ("( * to ) . pairs [ by % 2u ]", "Pair", "to . n ^= by ;"),
    "Pair": ("to . größe", "List", "( * to ) . first += 1u ;"),
    "List": ("to [ i32 ( by % 3u ) ]", "u32", ""),
    "vec4u": ("", "", "( * to ) [ by % 4u ] += by ;"),
    "u32": ("", "", "* to = * to * 3u + by ;"),
}

_FRAME = """
const N = 4u ; alias Word = u32 ; alias List = array<Word, (N>>1u) + 1 ,> ;
⟪ override gain = 9u ; {pokes} ⟫ ⟦ const gain = 3u ; ⟧
struct Pair {{ first : u32 , größe : List }}
struct Row {{ v : vec4u , list : List , pairs : array<Pair,2> , @size(68) n : u32 , }}
struct Ids {{ @builtin(workgroup_id) group : vec3u , @builtin(num_workgroups) all : vec3u }}
@group(0) @binding(0) var<storage> x : array<Row> ;
@group(0) @binding(1) var<storage,read_write> y : array<Row> ;
var<workgroup> w : array<Row,N> ; var<workgroup> counts : array<atomic<u32>,N> ;
var<private> p : Row ; var<private> i : u32 ; var<private> t : u32 ;
fn tick ( by : u32 ) -> u32 {{
    p . n += by ; y [ i ] . n += 1u ; w [ t ] . n ^= 5u ; return p . n ;
}}
fn bump ( to : ptr<function,List> , at : u32 ) {{ ( * to ) [ at % 3u ] ++ ; }}
fn hash ( r : Row ) -> u32 {{
    var all = r ; var h = r . n + dot ( r . v , vec4u ( 3 , 5 , 7 , 11 ) ) ;
    for ( var k = 0 ; k < 3 ; k ++ ) {{
        h = h * 31u + all . list [ k ] + all . pairs [ k % 2 ] . größe [ k ] ;
    }}
    return h + r . pairs [ 0 ] . first * 13u + r . pairs [ 1 ] . first ;
}}
fn helper ( given : u32 ) -> u32 {{ {helper} return given ; }}
@compute @workgroup_size( N ) fn main ( ids : Ids , @builtin(local_invocation_index) own : u32 ) {{
    t = own ; i = ids . group . x * N + t ; _ = & x ; _ = gain ;
    ⟦ w [ t ] = Row ( ) ; atomicStore ( & counts [ t ] , 0u ) ; ⟧
    {{ {main} }}
    y [ i ] . n += hash ( w [ t ] ) + 7u * hash ( p )
        + atomicLoad ( & counts [ t ] ) + ids . all . x ;
}}"""


def generate(seed, *, for_fxc=False):
    """A shader, and its twin that needs no rewriting."""
    # FXC can store into an invocation's own structs and vectors only at constant indices.
    constant_in = ("function", "private") if for_fxc else ()
    writer = _Writer(random.Random(seed), constant_in)
    helper = writer.block(1, 2)
    writer.callable.append("helper")
    # Each invocation reads its neighbour's row between two barriers.
    swap = """workgroupBarrier ( ) ; let near = w [ t ^ 1u ] ; workgroupBarrier ( ) ;
        y [ i ] . list [ 0 ] += hash ( near ) ;"""
    main = f"{writer.block(2, 3)} {swap} {writer.block(1, 2)}"
    pokes = " ".join(writer.fit(_poke_function(at, of), at) for at in SPACES for of in POKES)
    text = _FRAME.format(helper=helper, main=main, pokes=pokes)
    text = text.replace("at % 3u", "2u") if for_fxc else text
    return writer.respaced(re.sub("⟦.*?⟧|[⟪⟫]", "", text)), re.sub("⟪.*?⟫|[⟦⟧]", "", text)


def _poke_function(space, of):
    part, inner, change = POKES[of]
    call = f"{space}_{inner} ( & {part} , by ) ;" * bool(part)
    pointer = f"ptr<{space} , {of}{SPACES[space]}>"
    return f"fn {space}_{of} ( to : {pointer} , by : u32 ) {{ {call} {change} }}"


def _poke_in_place(of):
    part, inner, change = POKES[of]
    return (f"{{ let to = & {part} ; {_poke_in_place(inner)} }}" if part else "") + change


class _Writer:
    def __init__(self, source, constant_in):
        self.random, self.pick, self.constant_in = source, source.choice, constant_in
        self.callable = ["tick"]
        # By name: how to refer to it, its type, and its address space if it can be written.
        self.sight = {
            "x": ("x [ i ]", "Row", None),
            "y": ("y [ i ]", "Row", "storage"),
            "w": ("w [ t ]", "Row", "workgroup"),
            "p": ("p", "Row", "private"),
        }

    def respaced(self, text):
        def blank(found):
            before, after = text[found.start() - 1], text[found.end() : found.end() + 1]
            if self.random.random() < 0.05:
                return f" {self.pick(BLANKS)}"
            return "" if {before, after} & set("()[]{};,.") and after != "{" else " "

        # Jinja gives its own meaning to two of these in a row.
        return re.sub(" +", blank, text).replace("{{", "{ {")

    def fit(self, text, space):
        return re.sub(r"\b(by|t) % \du?", "1u", text) if space in self.constant_in else text

    def place(self, wanted, depth, **demands):
        return self.place_and_space(wanted, depth, **demands)[0]

    def place_and_space(self, wanted, depth, *, writable=False, whole_vectors=False):
        while True:
            text, of, space = self.pick(list(self.sight.values()))
            while of != wanted and of in PARTS and not (whole_vectors and of == "vec4u"):
                step, of = self.pick(PARTS[of])
                text = f"( {text} ) {step}" if self.random.random() < 0.1 else f"{text} {step}"
            if of == wanted and (space or not writable):
                if writable and space in self.constant_in:
                    text = re.sub(r"#(\d)", lambda n: str(self.random.randrange(int(n[1]))), text)
                return re.sub(r"#(\d)", lambda n: self.index(int(n[1]), depth - 1), text), space

    def index(self, length, depth):
        if depth < 0 or self.random.random() < 0.3:
            return self.pick([str(self.random.randrange(length)), f"t % {length}", "N / 4"])
        index = f"{self.value('u32', depth)} % {length}u"
        return self.pick([index, f"i32 ( {index} )"])

    def value(self, of, depth):
        """It binds tighter than any operator."""
        if depth <= 0 or self.random.random() < 0.3:
            return self.place(of, depth)

        def filled(form):
            return re.sub(r"\$(\w+)", lambda part: self.value(part[1], depth - 1), form)

        sign = self.pick(["+", "-", "*", "^", "|", "/", "%"])
        forms = {
            "u32": [
                f"( $u32 {sign} $u32 )",
                f"( $u32 + {self.pick(['0x1eu', 'gain', '7', 'u32 ( 1e+1 )', 'u32 ( .5f )'])} )",
                "( $u32 >> ( t & 3u ) )",
                "~ $u32",
                f"{self.pick(self.callable)} ( $u32 )",
                "select ( $u32 , $u32 , ( $u32 < $u32 ) )",
                "u32 ( $u32 < $u32 || $u32 > $u32 )",
                "$vec4u . wzy [ t % 3u ]",
                "bitcast<u32> ( - i32 ( $u32 ) )",
                "atomicAdd ( & counts [ t ] , $u32 )",
                "( $u32 + arrayLength ( & y ) )",
            ],
            "vec4u": ["vec4 ( $u32 , $vec4u . zyx )", f"( $vec4u {sign} $vec4u )"],
            "List": ["List ( $u32 , 2 , $u32 )"],
            "Pair": ["Pair ( $u32 , $List )"],
            "Row": ["Row ( $vec4u , $List , array ( $Pair , Pair ( ) ) , 1 )"],
        }
        return filled(self.pick(forms[of]))

    def block(self, depth, count=2):
        outside = dict(self.sight)
        names = self.random.sample(NAMES, count)
        text = " ".join(self.statement(depth, name) for name in names)
        kept = [each for each in self.sight.values() if each not in outside.values()]
        text += "".join(f" y [ i ] . v . y += {self.word_of(*each[:2])} ;" for each in kept)
        self.sight = outside
        return f"{{ {text} }}"

    def word_of(self, text, of):
        while of in PARTS:
            step, of = self.pick(PARTS[of])
            text += " " + re.sub(r"#(\d)", r"t % \1", step)
        return text

    def assignment(self, depth):
        of = self.pick(["u32", "u32", "u32", *PARTS])
        target = self.place(of, depth, writable=True)
        signs = {"u32": ["=", "+=", "*=", "^=", "++", "--", "<<=", "%="], "vec4u": ["=", "-="]}
        sign = self.pick(signs.get(of, ["="]))
        return f"{target} {sign} {'' if sign in ('++', '--') else self.value(of, depth)}"

    def declaration(self, name):
        of = self.pick(["u32", *PARTS])
        spelled, form = self.pick(SPELLINGS.get(of, [of])), self.random.randrange(6)
        if form == 0:
            place, space = self.place_and_space(of, 2, writable=True, whole_vectors=True)
            self.sight[name] = f"( * {name} )", of, space
            return f"let {name} = & {place} ;"
        if form == 4:
            length = self.pick([5, 12, 20])
            self.sight[name] = f"{name} [ t * 7u % {length}u ]", "Pair", "function"
            return f"var {name} = array<Pair , {length}> ( ) ;"
        if form == 5:  # Beside an override, naga would fold this.
            keyword = self.pick(["let", "var"])
            self.sight[name] = name, "vec4u", "function" if keyword == "var" else None
            return f"{keyword} {name} = vec4u ( 5 , vec2u ( ⟦ 0 ⟧ ) , 7 ) ;"
        text = [
            f"var {name} : {spelled} ⟦ = {spelled} ( ) ⟧ ;",
            f"var<function> {name} = {self.value(of, 2)} ;",
            f"let {name} : {spelled} = {self.value(of, 2)} ;",
        ][form - 1]
        self.sight[name] = name, of, "function" if form < 3 else None
        if form == 1:
            text += f" {self.fit(self.word_of(name, of), 'function')} += 1u ;"
        return text + f" bump ( & {name} , t ) ;" * (of == "List" and form < 3)

    def poke(self):
        of = self.pick(list(POKES))
        place, space = self.place_and_space(of, 2, writable=True, whole_vectors=True)
        by, in_place = self.value("u32", 1), self.fit(_poke_in_place(of), space)
        return (
            f"⟪ {space}_{of} ( & {place} , {by} ) ; ⟫ "
            f"⟦ {{ let to = & {place} ; let by = {by} ; {in_place} }} ⟧"
        )

    def statement(self, depth, name):
        return self.plain_statement(depth, name) + (
            self.poke() if self.random.random() < 0.6 else ""
        )

    def plain_statement(self, depth, name):
        form = self.random.randrange(12 if depth else 6)
        if form < 3:
            return f"{self.assignment(2)} ;"
        if form < 6:
            return self.declaration(name)
        test = f"{self.value('u32', 1)} % 3u"
        first, second = self.block(depth - 1), self.block(depth - 1, 1)
        return [
            f"if {test} == 1 {first} else if ( t >= 2 ) {second} else {{ ; }}",
            f"switch {test} {{ case 0 , 2 : {first} default {second} }}",
            f"for ( var k : u32 ⟦ = 0u ⟧ ; k < 2 ; k ++ ) {{ {first} if k == t {{ continue ; }} }}",
            f"{{ var k = 0 ; loop {{ {first} continuing {{ k += 1 ; break if k > 1 ; }} }} }}",
            f"{{ var k = 2 ; while k > 0 {{ k -- ; {first} if {test} == 0 {{ break ; }} }} }}",
            f"{{ var k = 0 ; for ( w [ t ] . n = 1 ; k < 2 ; y [ i ] . n += tick ( 1u ) ) "
            f"{{ k ++ ; {second} }} }}",
        ][form - 6]
