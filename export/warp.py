"""The `warp` graph, which moves a stream's history into place as `core.motion.moved` does.

It has no weights and all its cost is memory traffic, so it is written in ONNX, in fewer full-size
passes than a trace would give.
"""

import onnx
import onnx.parser

from damenet.core.motion import FLOW_STEP

_TEXT = """
warp (uint8[1,6,h,w] last_output, uint8[1,6,h,w] last_input, float[1,h,w,2] flow)
    => (uint8[1,6,h,w] earlier_output, uint8[1,4,h,w] earlier_input)
<
    int64[2] swap = {1, 0}, int64[1] one = {1}, int64[2] both = {1, 2},
    int64[8] ring = {0, 1, 1, 0, 0, 1, 1, 0}, float half = {0.5}, float unit = {1},
    float[1,2,2,2] square = {-1, -1, 1, -1, -1, 1, 1, 1},
    float[4] by_4 = {1, 4, 4, 1}, int64[2] from_4 = {4, 4}, int64[2] to_4 = {-4, -4},
    float[4] by_2 = {1, 2, 2, 1}, int64[2] from_2 = {2, 2}, int64[2] to_2 = {-2, -2},
    int64[2] parts = {4, 2}, int64[1] zero = {0}, int64[1] four = {4},
    float black = {0}, float white = {255}
> {
    # Places run from -1 to 1. They are made at the flow's size, with a ring of cells round them so
    # that they are right up to the edge once enlarged.
    cells_hw = Shape <start = 1, end = 3> (flow)
    cells_xy = Gather (cells_hw, swap)
    cells = Cast <to = 1> (cells_xy)
    cell = Div (unit, cells)
    pixel = Mul (cell, half)
    steps = Mul (flow, pixel)
    ringed = Pad <mode = "edge"> (steps, ring)
    reach = Add (cell, unit)
    corners = Mul (square, reach)
    shape = Shape (ringed)
    centres = Resize <mode = "linear", coordinate_transformation_mode = "align_corners">
        (corners, , , shape)
    places = Add (centres, ringed)
    fine_ringed = Resize <mode = "linear"> (places, , by_4)
    fine = Slice (fine_ringed, from_4, to_4, both)
    coarse_ringed = Resize <mode = "linear"> (places, , by_2)
    coarse = Slice (coarse_ringed, from_2, to_2, both)

    output = Cast <to = 1> (last_output)
    luma_planes, chroma = Split <axis = 1> (output, parts)
    luma = DepthToSpace <blocksize = 2> (luma_planes)
    moved_luma = GridSample <mode = "bicubic", padding_mode = "border"> (luma, fine)
    whole_luma = Round (moved_luma)
    clipped = Clip (whole_luma, black, white)
    moved_planes = SpaceToDepth <blocksize = 2> (clipped)
    moved_chroma = GridSample <mode = "bilinear", padding_mode = "border"> (chroma, coarse)
    whole_chroma = Round (moved_chroma)
    moved_output = Concat <axis = 1> (moved_planes, whole_chroma)
    earlier_output = Cast <to = 2> (moved_output)

    input = Cast <to = 1> (last_input)
    seen_planes = Slice (input, zero, four, one)
    seen = DepthToSpace <blocksize = 2> (seen_planes)
    moved_seen = GridSample <mode = "bilinear", padding_mode = "border"> (seen, fine)
    whole_seen = Round (moved_seen)
    moved_input = SpaceToDepth <blocksize = 2> (whole_seen)
    earlier_input = Cast <to = 2> (moved_input)
}
"""


def warp_graph(opset: int, fixed_hw: tuple[int, int] | None) -> onnx.ModelProto:
    assert FLOW_STEP == 4
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> {_TEXT}')
    for node in model.graph.node:
        node.name = node.output[0]
    for value in (*model.graph.input, *model.graph.output):
        step = FLOW_STEP if value.name == "flow" else 2
        sides = [side for side in value.type.tensor_type.shape.dim if side.dim_param]
        for axis, side in enumerate(sides):
            if fixed_hw:
                side.dim_value = fixed_hw[axis] // step
            else:
                side.dim_param = f"{('height', 'width')[axis]}/{step}"
    return model
