"""What an FPGA project and its driver take from Verbena: the Verilog, a C header and the reference."""
