"""What `make quick` runs, beside tests marked `quick`. It must touch every part in two minutes."""

import re

# By file: a pattern for the start of a test's name, after "test_".
QUICK = {
    # No device
    "test_assert_close": "",
    "test_public_surface": "",
    "test_statements": "",
    "test_wgsl": "",
    # The runtime
    "test_context": "bad_options|hardware_comes_first|memory_is_counted",
    "test_device_arguments": r"(particles_move|compaction_sizes).*\[default",
    "test_fuzzing": "the_parsers_take_any_text",
    "test_interchange": "the_array_protocols|saving_and_loading|html_shows",
    "test_kernels": "",
    "test_lifetimes": "closing_finishes_reads|every_op_refuses_a_closed",
    "test_pacing": "large_dispatches",
    "test_profile": "",
    "test_recording": "a_replay_sees|a_replayed_training_step|misuse",
    "test_records": "records_are_made",
    "test_sanitized_textures": r"a_level_has_its_own_size\[default",
    "test_sanitizer_use": "a_report_names_the_line|unwritten_elements",
    "test_sizes": "sized_tensors_are_plain",
    "test_spec_behaviour": r"(a_grid_past_the_limit|an_id_out_of_range)(?!.*swiftshader)",
    "test_templates": "",
    "test_tensors": "each_type_and_shape|bad_input|a_read_is_a_future|bad_slices",
    "test_texture_kernels": r"filters_and_address_modes\[(default|firefox)",
    "test_wrong_arguments": r"ops\[(add|sum|matmul)\]|other_calls\[(tensor|zeros|dispatch)\]",
    # Ops
    "test_autograd": "",
    "test_differentiable": "it_mixes",
    "test_formula": "errors_quote|gradients_follow",
    "test_llmc": r"the_chain.*default",
    "test_numbers": r"awkward_values\[default-(div|softmax)-float32",
    "test_ops": r"every_op|bad_arguments|float16\[gpu-variants-(add|sum|matmul|softmax)\]",
    # Models
    "test_exporting": "the_cache_takes_no_room",
    "test_models": "a_checkpoint_of_format_1_opens|bad_tokens",
    "test_nn": "a_module_finds",
    "test_optim": "state_of_format_1_opens|clip_grad_norm.*default",
    # Tools
    "test_check": "every_exceeded_limit",
    "test_check_gradients": "what_a_failure_says",
    "test_cli": "run_summarises",
    "test_comparing_resources": "records_go_field_by_field",
    "test_coverage": "coverage_alone",
    "test_distributed": "bad_arguments",
    "test_files": "nothing_is_unpickled",
    "test_plugin": "the_example_project",
    "test_programs": "hello_gelu|the_op_reference",
    "test_pytorch": "a_kernel_trains",
    "test_run_pictures": "sixteen_bits",
    "test_tuning": "the_fastest_right_candidate|formats",
    # The browser
    "test_backends": "replays_and_profiles",
    "test_export": "a_module_takes_only_its_own_weights.*chromium",
    "test_page": "names_and_shaders_stay_text.*chromium",
    "test_sized_exports": "a_kernel_runs_at_other_sizes.*chromium",
}


def is_quick(file, test):
    return file in QUICK and bool(re.match(QUICK[file], test.removeprefix("test_")))
