"""The stream as a MAVLink camera. Needs pymavlink."""
