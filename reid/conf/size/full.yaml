# @package _global_
size: full
